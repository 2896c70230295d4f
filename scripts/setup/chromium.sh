# The browser that tests/page drives.
command -v chromium >/dev/null || apt_install chromium
