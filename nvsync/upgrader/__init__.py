"""Respells the barriers of IR as people and old compilers write it, and keeps every other byte."""
