# Docker Compose, which validates docker-compose.yml without an engine.
command -v docker-compose >/dev/null || conda_install docker-compose
