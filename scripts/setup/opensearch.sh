# The search server that tests/outputs delivers to.
conda_install 'opensearch=3'
