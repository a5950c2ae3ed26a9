"""Turns a simulated run into findings."""
