FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && install -s target/release/tapline /usr/local/bin/

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/tapline /usr/local/bin/
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/tapline

# Mount the configuration here. The other two override it, so that one file serves inside a container and outside.
ENV TAPLINE_CONFIG=/etc/tapline/tapline.toml \
    TAPLINE_DATA_DIR=/var/lib/tapline \
    TAPLINE_HTTP__LISTEN=0.0.0.0:9470

# A number, which is what Kubernetes needs for runAsNonRoot.
USER 10001:10001
VOLUME /var/lib/tapline
EXPOSE 9470
HEALTHCHECK --interval=15s --timeout=10s --start-period=30s CMD ["tapline", "health"]
ENTRYPOINT ["tapline"]
CMD ["run"]
