"""From IR to PTX to a cubin."""
