# Node and the npm packages: rhea as an independent peer, and the JavaScript tools.
command -v npm >/dev/null || apt_install nodejs npm
[ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --silent --no-audit --no-fund
