# A simulated cluster, NATS and the gateway:
#   docker compose up --build --detach
#   docker compose exec gateway tapline sub 'ontap.>'
name: tapline

x-tapline: &tapline
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  cluster:
    <<: *tapline
    command: [demo, --cluster, "0.0.0.0:9470"]
    healthcheck:
      test: [CMD, tapline, health, --url, "http://127.0.0.1:9470"]

  nats:
    image: nats:2.11
    command: [--config, /etc/nats/nats.conf]
    restart: unless-stopped
    volumes:
      - ./config/compose/nats.conf:/etc/nats/nats.conf:ro
      - nats:/data

  gateway:
    <<: *tapline
    depends_on: [cluster, nats]
    stop_grace_period: 15s
    ports:
      - "127.0.0.1:9470:9470"
    volumes:
      - ./config/compose/tapline.toml:/etc/tapline/tapline.toml:ro
      - gateway:/var/lib/tapline

volumes:
  gateway:
  nats:
