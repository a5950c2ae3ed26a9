"""What every public builder does around its own work."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from types import UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import lines
from nvsync.ops.records import Op
from nvsync.ops.settings import settings_of
from nvsync.target import Needs

P = ParamSpec("P")
R = TypeVar("R")
Option = tuple[int, str, tuple[Any, ...]]

EMITTED: dict[Callable[..., Any], tuple[tuple[Op, ...], Needs | None]] = {}


def builder(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a function or method whose parameter `b` is the caller's IRBuilder.

    It then checks each `Literal` option, records the caller's line when asked to, and on any error
    takes back what it had emitted. A BuilderError gains the builder's name and the caller's line.
    """
    family = function.__module__.rpartition(".")[2]
    label = f"{family}.{function.__qualname__}".removeprefix("inline_asm.").removeprefix("bulk_")
    position = function.__code__.co_varnames.index("b")
    # Read on the first call, since resolving annotations would slow every import.
    positional: list[Option] = []
    keywords: dict[str, tuple[Any, ...]] | None = None

    @wraps(function)
    def build(*args: P.args, **options: P.kwargs) -> R:
        nonlocal positional, keywords
        b: Any = args[position] if len(args) > position else options.get("b")
        block = getattr(b, "_block", None)
        if block is None:
            raise BuilderError(
                f"{label}: the first argument must be an ir.IRBuilder that stands in a block",
                location=lines.user_location(),
                cure="make one with ir.IRBuilder(function.append_basic_block())",
            )
        owner = block.parent
        module = owner.parent
        if settings_of(module).record_lines:
            lines.follow(b)
        if keywords is None:
            positional, keywords = _option_tables(function)
        anchor, terminator, was_convergent = (
            b._anchor,
            block.terminator,
            "convergent" in owner.attributes,
        )
        sizes = len(block.instructions), len(owner.blocks), len(module.globals)
        try:
            for index, name, valid in positional:
                if index < len(args) and args[index] not in valid:
                    raise wrong_option(name, args[index], valid)
            for name in options:
                if name in keywords and options[name] not in keywords[name]:
                    raise wrong_option(name, options[name], keywords[name])
            return function(*args, **options)
        except BaseException as error:
            _take_back(b, block, anchor, terminator, was_convergent, *sizes)
            if isinstance(error, BuilderError) and error.location is None:
                error.message = f"{label}: {error.message}"
                error.location = replace(lines.user_location(), function=owner.name)
            raise

    return build


def emits(
    *records: Op, fallback: Needs | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`builder`, for one that `nvsync ops` and the reference list.

    `records` are the instructions that it chooses between. `fallback` says on which targets it
    emits an equivalent sequence where they are lacking.
    """

    def register(function: Callable[P, R]) -> Callable[P, R]:
        build = builder(function)
        EMITTED[build] = (records, fallback)
        return build

    return register


def wrong_option(name: str, value: object, valid: tuple[object, ...]) -> BuilderError:
    return BuilderError(
        f"{name} cannot be {value!r}", cure=f"use one of {', '.join(map(repr, valid))}"
    )


def _option_tables(function: Callable[..., Any]) -> tuple[list[Option], dict[str, tuple[Any, ...]]]:
    options = literal_options(function)
    positional = [option for option in options if option[0] != sys.maxsize]
    return positional, {name: valid for _, name, valid in options}


def literal_options(function: Callable[..., Any]) -> list[Option]:
    """Position, name and valid values of each parameter whose type lists them all."""
    hints = get_type_hints(function)
    return [
        (sys.maxsize if parameter.kind is parameter.KEYWORD_ONLY else index, name, valid)
        for index, (name, parameter) in enumerate(inspect.signature(function).parameters.items())
        if (valid := _listed_values(hints.get(name))) and valid != (None,)
    ]


def _listed_values(hint: Any) -> tuple[Any, ...]:
    if get_origin(hint) is Literal:
        return get_args(hint)
    if hint is bool:
        return (False, True)
    if hint is type(None):
        return (None,)
    if get_origin(hint) in (Union, UnionType):
        members = [_listed_values(member) for member in get_args(hint)]
        return sum(members, ()) if all(members) else ()
    return ()


def _take_back(
    b: ir.IRBuilder,
    block: ir.Block,
    anchor: int,
    terminator: ir.Instruction | None,
    was_convergent: bool,
    instructions: int,
    blocks: int,
    globals_: int,
) -> None:
    del block.instructions[anchor : anchor + len(block.instructions) - instructions]
    block.terminator = terminator
    b._block, b._anchor = block, anchor
    function, module = block.function, block.module
    del function.blocks[blocks:]
    if not was_convergent:
        function.attributes.discard("convergent")
    while len(module.globals) > globals_:
        name, _ = module.globals.popitem()
        module.scope._useset.discard(name)  # or a later call could not declare it again
