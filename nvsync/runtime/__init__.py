"""Loads and launches cubins."""
