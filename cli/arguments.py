"""Reads the `NAME_OR_INDEX=VALUE` texts by which a command line gives a kernel its arguments."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nvsync.errors import InputError
from nvsync.launches import TensorMap
from nvsync.search.descriptions import KINDS, Listed, read_description

MAX_ARRAY_BYTES = 1 << 30

_LONGEST_NUMBER = 400
_TENSOR_MAP, _TABLE = "tensormap:", "table:"
_TENSOR_MAP_OPTIONS = ("swizzle", "l2_promotion", "fill")
_TENSOR_MAP_KEYS = ("file", "shape", "dtype", "box", *_TENSOR_MAP_OPTIONS)
_TENSOR_MAP_CURE = (
    f"write {_TENSOR_MAP}shape=128x64,dtype=float16,box=64x32, or file=NAME.npy in place of shape"
    f" and dtype; {', '.join(_TENSOR_MAP_OPTIONS)} are optional"
)
_INDEX = re.compile(r"[0-9]{1,9}")
_SIZES = re.compile(r"[1-9][0-9]{0,9}(?:x[1-9][0-9]{0,9}){0,4}")


def parse_arguments(texts: Iterable[str]) -> dict[int | str, Any]:
    """The `args` of `nvsync.check`."""
    arguments: dict[int | str, Any] = {}
    for text in texts:
        name, _, value = (part.strip() for part in text.partition("="))
        key = int(name) if _INDEX.fullmatch(name) else name
        try:
            if not (name and value):
                raise InputError("expected NAME_OR_INDEX=VALUE", cure="for example, --arg 2=1024")
            if key in arguments:
                raise InputError(f"{name} is given twice")
            arguments[key] = _value(value)
        except InputError as error:
            raise InputError(f"--arg {text:.200}: {error.message}", cure=error.cure) from None
    return arguments


def is_open(text: str) -> bool:
    """Whether an argument is a range or a description, which leave a search to choose."""
    with suppress(InputError):
        return not isinstance(read_description(text.partition("=")[2].strip()), Listed)
    return False


def _value(text: str) -> Any:
    if text.startswith(_TENSOR_MAP):
        return _tensor_map(text.removeprefix(_TENSOR_MAP))
    if text.startswith(_TABLE):
        return [*map(_load, text.removeprefix(_TABLE).split(","))]
    if text.lower().endswith(".npy"):
        array = _load(text)
        return array if array.ndim else array[()]
    if ":" in text or ".." in text or text in KINDS:
        read_description(text)
        return text
    if len(text) > _LONGEST_NUMBER:
        raise InputError(f"a number has at most {_LONGEST_NUMBER} characters")
    for number in (int, partial(int, base=0), float):
        with suppress(ValueError):
            return number(text)
    raise InputError(
        "the value is not a number, a .npy file or a tensor map",
        cure=f"write a value such as 42, 0.5, data.npy, random or {_TENSOR_MAP}file=a.npy,box=8x32",
    )


def _load(path: str) -> Any:
    try:
        # Mapping reads the header alone, so one that claims terabytes allocates nothing.
        mapped = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Exception as error:  # NumPy evaluates the header, and lets Python's own errors through
        raise InputError(
            f"cannot read {path} as a NumPy array: {error!s:.200}",
            cure="write it with numpy.save, from an array of numbers",
        ) from None
    _check_size(mapped.nbytes)
    return np.array(mapped, mapped.dtype.newbyteorder("<"), order="C")


def _check_size(size: int) -> None:
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"the array is larger than {MAX_ARRAY_BYTES >> 30} GiB", cure="check a smaller problem"
        )


def _tensor_map(text: str) -> TensorMap:
    fields: dict[str, Any] = {}
    for item in text.split(","):
        key, _, value = (part.strip() for part in item.partition("="))
        if key not in _TENSOR_MAP_KEYS or key in fields or not value:
            raise InputError(f"unexpected {item!r:.40} in a tensor map", cure=_TENSOR_MAP_CURE)
        fields[key] = value
    options = {key: fields.pop(key) for key in _TENSOR_MAP_OPTIONS if key in fields}
    if fields.keys() == {"file", "box"}:
        array = _load(fields["file"])
    elif fields.keys() == {"shape", "dtype", "box"}:
        array = _zeros(_sizes(fields["shape"]), fields["dtype"])
    else:
        raise InputError(
            "a tensor map needs a box, and either a file or a shape and a dtype",
            cure=_TENSOR_MAP_CURE,
        )
    return TensorMap(array, box=_sizes(fields["box"]), **options)


def _sizes(text: str) -> tuple[int, ...]:
    if not _SIZES.fullmatch(text):
        raise InputError(f"expected one to five sizes such as 128x64, not {text!r:.40}")
    return tuple(map(int, text.split("x")))


def _zeros(shape: tuple[int, ...], name: str) -> Any:
    names = [f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)]
    names.remove("float8")
    if name not in names:
        raise InputError(
            f"unknown dtype {name!r:.40}",
            cure=f"use one of {', '.join(names)}; for bfloat16 or fp8, the integer of that width",
        )
    _check_size(math.prod(shape) * np.dtype(name).itemsize)
    return np.zeros(shape, name)
