"""The nvsync command."""
