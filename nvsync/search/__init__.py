"""Looks for a launch that fails, by varying what the user has not given."""
