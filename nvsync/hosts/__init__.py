"""Adapters for other compilers."""
