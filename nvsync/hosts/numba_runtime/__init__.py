"""Stands in for the CUDA driver beneath numba-cuda, whose own arrays and streams stay in use."""
