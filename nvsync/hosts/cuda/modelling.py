"""Enters a Python function as the model of some functions of CUDA."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import TypeAlias, TypeVar

from nvsync.hosts.cuda.call import Call

Int32: TypeAlias = int  # a parameter whose word has junk in its upper half
CallHandler = TypeVar("CallHandler", bound=Callable[..., int | None])


@dataclass(frozen=True)
class CallModel:
    handler: Callable[..., int | None]
    narrow: tuple[bool, ...]  # which parameters are Int32
    gives_error: bool  # or else its result is no error code

    def __call__(self, call: Call) -> int:
        words = zip(call.words, self.narrow, strict=False)
        signed = [(w + 2**31) % 2**32 - 2**31 if narrow else w for w, narrow in words]
        return self.handler(call, *signed) or 0


MODELS: dict[str, CallModel] = {}


def models(*names: str, gives_error: bool = True) -> Callable[[CallHandler], CallHandler]:
    """The function takes the Call, and then as many of the C function's words as it needs."""

    def enter(handler: CallHandler) -> CallHandler:
        parameters = [*signature(handler).parameters.values()][1:]
        model = CallModel(handler, tuple(p.annotation == "Int32" for p in parameters), gives_error)
        MODELS.update(dict.fromkeys(names, model))
        return handler

    return enter
