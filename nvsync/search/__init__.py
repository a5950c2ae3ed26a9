"""Looks for a launch that fails, by varying what the user has not given.

`steering` finds the inputs that matter, and `space` lists the values to try for each. The `guide`
combines those into trials, the `runner` checks each, `judging` says whether the kernel is to blame
for what went wrong, and `shrinking` makes a failure small. `searching` drives them all.
"""
