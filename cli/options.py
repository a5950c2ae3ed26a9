"""Kinds of option that several commands have."""

from __future__ import annotations

import re
from collections.abc import Callable

import click

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

_SHAPE = re.compile(r"[0-9]{1,10}(?:,[0-9]{1,10}){0,2}")


def count_option(name: str, metavar: str, least: int, meaning: str) -> Decorator:
    return click.option(name, metavar=metavar, type=click.IntRange(least), help=meaning)


def _shape(ctx: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not _SHAPE.fullmatch(text.replace(", ", ",")):
        raise click.BadParameter(f"expected X, X,Y or X,Y,Z, such as 16,16, not {text!r:.40}")
    return tuple(map(int, text.split(",")))


def shape_option(name: str, meaning: str) -> Decorator:
    return click.option(name, metavar="X[,Y[,Z]]", callback=_shape, help=meaning)
