"""An exhaustive judge of tiny programs, written from the axioms of the PTX memory model.

Only `comparison` and the tests import nvsync. The rest shares no code with what it judges.
"""
