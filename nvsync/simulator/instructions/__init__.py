"""What each family of instructions does: functions from a `Decoder` to a closure."""
