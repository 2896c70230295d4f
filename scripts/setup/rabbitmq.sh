# The broker that tests/outputs delivers to, and receives from.
conda_install 'rabbitmq-server=4'
