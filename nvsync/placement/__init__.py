"""Places the barriers that a kernel's shared-memory accesses need.

inlining, stack                     a kernel as one graph, and its stack slots
terms, algebra, arithmetic          integers as functions of the thread and the turn
conditions, recurrences, values     the term of each value, branch and loop
assembly, effects, footprints       what each instruction touches
conflicts, enumeration, inequalities    whether two accesses meet in two threads
kernels, handovers, hazards         which such pairs no barrier separates
thinning, plan                      which barriers stay
messages, editing, rewriting        the result in words, in a module, and in the user's text
"""
