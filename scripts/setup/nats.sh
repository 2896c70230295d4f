# The NATS server, which the tests of the NATS fabric start as one node and as three.
command -v nats-server >/dev/null || apt_install nats-server
