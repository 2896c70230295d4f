# What the examples in docs/consuming.md use: curl, and Python with websockets and Qpid Proton.
command -v curl >/dev/null || apt_install curl
environment="$TAPLINE_TEST_TOOLS/python"
[ -x "$environment/bin/tapline-python" ] && exit
python3 -m venv "$environment" || { apt_install python3-venv && python3 -m venv "$environment"; }
"$environment/bin/pip" install --quiet 'websockets>=13' python-qpid-proton
ln -s python "$environment/bin/tapline-python"
