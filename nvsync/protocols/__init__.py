"""Builders made of several operations."""
