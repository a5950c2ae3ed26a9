"""Places the barriers that a kernel's shared-memory accesses need.

    inlining, stack                     a kernel as one graph, and its stack slots
    threads, block_sizes                the threads that its CTA may have
    terms, algebra, arithmetic          integers as functions of the thread and the turn
    conditions, recurrences, values     the term of each value, branch and loop
    reloads                             a phi of loads that read one value
    memories, footprints, assembly      what an address points to, in IR and in asm
    steps, effects, kernels             the kernel as a graph of steps
    conflicts, enumeration              whether two accesses meet in two threads
    inequalities, elimination           the same, where sizes are unknown
    rivals, handovers, hazards          which such pairs no barrier separates
    unmendable, thinning, plan          what no barrier mends, and which barriers stay
    messages, editing, rewriting        the result in words, in a module, and in the user's text

Its words:

    turn        one pass through a loop, or the number of that pass
    spread      among which threads a value may differ: none, warps, or all
    guard       the condition under which a thread runs something
    step        an access, a synchronization, or a point
    point       a place where a barrier is, or could be
    reach       how far apart two threads may be, or how far a barrier holds: warp or CTA
    hazard      two accesses that conflict, with no barrier between them
"""
