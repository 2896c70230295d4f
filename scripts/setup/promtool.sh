# Prometheus's promtool, which checks /metrics and runs the tests of the alert rules.
command -v promtool >/dev/null || apt_install promtool || apt_install prometheus
