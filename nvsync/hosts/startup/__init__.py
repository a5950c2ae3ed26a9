"""The folder that `nvsync run` puts first on PYTHONPATH."""
