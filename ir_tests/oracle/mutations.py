"""Small changes to a program: one qualifier, one statement or one thread's place."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from ir_tests.oracle.idioms import random_place
from ir_tests.oracle.programs import (
    SCOPES,
    Atomic,
    Barrier,
    Fence,
    If,
    Load,
    Program,
    Statement,
    Store,
    Thread,
    Until,
)

Body = tuple[Statement, ...]

_WEIGHTS = {
    "scope": 5,
    "order": 6,
    "drop": 2,
    "swap": 3,
    "cell": 1,
    "branch": 2,
    "form": 2,
    "place": 2,
    "barrier": 2,
}


def _orders(statement: Load | Store | Atomic | Fence) -> tuple[str, ...]:
    match statement:
        case Load():
            return "weak", "relaxed", "acquire"
        case Store():
            return "weak", "relaxed", "release"
        case Atomic(None):
            return "relaxed", "release"
        case Atomic():
            return "relaxed", "acquire", "release", "acq_rel"
    return "acquire", "release", "acq_rel", "sc"


def _replacements(statement: Statement, polled: bool) -> Iterator[tuple[str, Body]]:
    """What may stand in a statement's place. A wait loop's read stays a read of its flag."""
    if isinstance(statement, Load | Store | Atomic | Fence):
        for order in _orders(statement):
            if order != statement.order:
                yield "order", (replace(statement, order=order),)
        narrower = SCOPES[: SCOPES.index(statement.scope)] or ("gpu",)
        for scope in narrower if statement.order != "weak" else ():
            yield "scope", (replace(statement, scope=scope),)
        if not polled:
            yield "drop", ()
    match statement:
        case Load((_,), cell) | Store(cell, (_,)) if not polled:
            yield "cell", (replace(statement, cell=cell ^ 1),)
        case Atomic(register, cell, operation, value, order, scope) if not polled:
            half = "release" if order in ("release", "acq_rel") else "relaxed"
            if register and operation == "add":
                yield "form", (replace(statement, register=None, order=half),)
            # Small values are not unique, and equal stores are excused.
            if value >= 10:
                yield "form", (Store(cell, (value,), half, scope),)
        case Barrier(_, "arrive", relaxed):
            yield "order", (replace(statement, relaxed=not relaxed),)
        case If(condition, body) | Until(condition, body):
            yield "branch", body
            relation = {"eq": "ne", "ne": "eq", "ge": "eq"}[condition.relation]
            # A loop that waited for its `cas` to fail would change memory in a failed lap.
            if isinstance(statement, If) or isinstance(body[0], Load):
                changed_test = replace(condition, relation=relation)
                yield "branch", (replace(statement, condition=changed_test),)
            for kind, changed in _edits(body, isinstance(statement, Until)):
                yield kind, (replace(statement, body=changed),)


def _edits(body: Body, polled: bool = False) -> Iterator[tuple[str, Body]]:
    for index, statement in enumerate(body):
        before, after = body[:index], body[index + 1 :]
        for kind, replacement in _replacements(statement, polled):
            yield kind, before + replacement + after
        if after and not (isinstance(statement, Barrier) and isinstance(after[0], Barrier)):
            yield "swap", (*before, after[0], statement, *after[1:])


def _with_thread(program: Program, index: int, thread: Thread) -> Program:
    threads = program.threads
    return replace(program, threads=(*threads[:index], thread, *threads[index + 1 :]))


def _narrower_barriers(program: Program) -> Iterator[Program]:
    for level, narrower in (("cta", (Barrier("warp"),)), ("warp", ())):
        if Barrier(level) in program.threads[0].body:
            threads = []
            for thread in program.threads:
                body, index = thread.body, thread.body.index(Barrier(level))
                threads.append(replace(thread, body=body[:index] + narrower + body[index + 1 :]))
            yield replace(program, threads=tuple(threads))


def mutate(program: Program, random: Random) -> Program:
    index = random.randrange(len(program.threads))
    thread = program.threads[index]
    options = defaultdict(list)
    for kind, body in _edits(thread.body):
        options[kind].append(_with_thread(program, index, replace(thread, body=body)))
    cta, tid = random_place(random, "mixed")
    if all((cta, tid) != (other.cta, other.tid) for other in program.threads):
        options["place"].append(_with_thread(program, index, replace(thread, cta=cta, tid=tid)))
    for changed in _narrower_barriers(program):
        options["barrier"].append(changed)
    if not options:
        return program
    (kind,) = random.choices(list(options), [_WEIGHTS[kind] for kind in options])
    return random.choice(options[kind])
