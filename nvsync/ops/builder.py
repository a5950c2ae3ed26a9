"""What every public builder does around its own work."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from types import UnionType
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin, get_type_hints

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.llvmlite_internals import Checkpoint
from nvsync.ops import lines
from nvsync.ops.operands import printable
from nvsync.ops.records import OpRecord
from nvsync.ops.settings import settings_of
from nvsync.target import Needs

P = ParamSpec("P")
R = TypeVar("R")
Option = tuple[int, str, tuple[Any, ...]]
Check = Callable[[Any], Any]  # gives an argument as the builder expects it, or raises

EMITTED: dict[Callable[..., Any], tuple[tuple[OpRecord, ...], Needs | None]] = {}


def builder(function: Callable[P, R]) -> Callable[P, R]:
    """Marks a function or method whose parameter `b` is the caller's IRBuilder.

    It then checks each `Literal` option, records the caller's line when asked to, and on any error
    takes back what it had emitted. A BuilderError gains the builder's name and the caller's line.
    """
    family = function.__module__.rpartition(".")[2]
    label = f"{family}.{function.__qualname__}".removeprefix("inline_asm.").removeprefix("bulk_")
    position = function.__code__.co_varnames.index("b")
    # Read on the first call, since resolving annotations would slow every import.
    positional: list[tuple[int, Check]] = []
    keywords: dict[str, Check] | None = None

    @wraps(function)
    def build(*args: P.args, **options: P.kwargs) -> R:
        nonlocal positional, keywords
        b: Any = args[position] if len(args) > position else options.get("b")
        block = getattr(b, "block", None)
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
        checkpoint = Checkpoint(b)
        try:
            for index, check in positional:
                if index < len(args) and (listed := check(args[index])) is not args[index]:
                    args = (*args[:index], listed, *args[index + 1 :])  # type: ignore[assignment]
            for name in options:
                if name in keywords:
                    options[name] = keywords[name](options[name])
            result = function(*args, **options)
            if terminator := checkpoint.overrun_terminator():
                raise BuilderError(
                    f"the block has already ended, with {terminator.opname}",
                    cure="move the IRBuilder to an unfinished block, or before that instruction",
                )
            return result
        except BaseException as error:
            checkpoint.restore()
            if isinstance(error, BuilderError) and error.location is None:
                error.message = f"{label}: {error.message}"
                error.location = replace(lines.user_location(), function=owner.name)
            raise

    return build


def emits(
    *records: OpRecord, fallback: Needs | None = None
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


def option_check(name: str, valid: tuple[object, ...]) -> Check:
    """It gives the listed value that equals the argument, since 1 is not spelled as True is."""
    return partial(_listed, name, {value: value for value in valid})


def _listed(name: str, valid: dict[object, object], value: object) -> object:
    try:
        return valid[value]
    except (KeyError, TypeError):
        given = f"a run-time {value.type}" if isinstance(value, ir.NamedValue) else f"{value!r:.60}"
        cure = f"use one of {', '.join(repr(each) for each in valid if each is not None)}"
        raise BuilderError(f"{name} cannot be {given}", cure=cure) from None


def _option_tables(
    function: Callable[..., Any],
) -> tuple[list[tuple[int, Check]], dict[str, Check]]:
    options = literal_options(function)
    checks = {name: option_check(name, valid) for _, name, valid in options}
    positional = [(index, checks[name]) for index, name, _ in options if index != sys.maxsize]
    return positional, {"name": printable, **checks}


def literal_options(function: Callable[..., Any]) -> list[Option]:
    """Index, name and valid values of each parameter whose type lists them all."""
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
