"""Builders that emit one PTX instruction each, a file per family."""
