"""Checks the launches of Triton and Gluon kernels."""
