"""A compiled Triton kernel and its Python arguments, as PTX sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from math import prod
from operator import index
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from nvsync.errors import InputError
from nvsync.launches.allocations import Allocations
from nvsync.launches.host_memory import HostArray
from nvsync.launches.shape import Dim3, Sizes, dim3
from nvsync.launches.tensor_map import TensorMap

BytesOf: TypeAlias = Callable[[Any], HostArray]

# By the numbers that `tensormap.replace` gives them. NumPy has no bfloat16, nor tfloat32.
_ELEMENT_TYPES = ("u1", "u2", "u4", "i4", "u8", "i8", "f2", "f4", "f4", "f8", "V2", "f4", "f4")
_SWIZZLES: tuple[Any, ...] = ("none", "32B", "64B", "128B")
_SCRATCH = ("global_scratch", "profile_scratch")
_TF32_FLAG = "round_f32_to_tf32"
_NOT_GIVEN = object()
_INTEGER_BYTES = {"1": 1, "8": 1, "16": 2, "32": 4, "64": 8}


class UnmodelledDescriptorError(InputError):
    """A kind of tensor descriptor that the simulator lacks."""


def is_triton_kernel(source: object) -> bool:
    return hasattr(source, "asm") and hasattr(getattr(source, "metadata", None), "num_warps")


class TritonKernel:
    def __init__(self, compiled: Any) -> None:
        if "ptx" not in compiled.asm:
            raise InputError("this Triton kernel has no PTX", cure="compile it for a CUDA target")
        self._metadata = compiled.metadata
        self.name: str = compiled.metadata.name
        self.ptx: str = compiled.asm["ptx"]
        self.shared: int = compiled.metadata.shared
        self.block = 32 * compiled.metadata.num_warps
        self.cluster = compiled.metadata.num_ctas if compiled.metadata.num_ctas > 1 else None
        self.is_dependent = bool(compiled.metadata.launch_pdl)
        self.signature: dict[str, Any] = {str(n): t for n, t in compiled.src.signature.items()}

    def grid(self, programs: Sizes) -> Dim3:
        """In CTAs, of which a program may have several."""
        x, y, z = dim3("grid", programs)
        return x * (self.cluster or 1), y, z

    def arguments(self, values: Sequence[Any], view: BytesOf) -> list[tuple[str, Any]]:
        """For each parameter of the PTX before the scratch: a name, and its number, array or map.

        `values` has one for each name in `signature`. `view` gives a tensor's memory as bytes,
        from its first element to the end of its allocation.
        """
        layouts = iter(getattr(self._metadata, "tensordesc_meta", None) or ())
        return [
            pair
            for (name, kind), value in zip(self.signature.items(), values, strict=True)
            for pair in self._parameters(name, kind, value, view, layouts)
        ]

    def scratch(self, ctas: Dim3) -> list[tuple[str, HostArray]]:
        """The last parameters."""
        sizes = {name: getattr(self._metadata, f"{name}_size") for name in _SCRATCH}
        return [(name, np.zeros(size * prod(ctas), np.uint8)) for name, size in sizes.items()]

    def given(self, positional: Sequence[Any], args: object) -> list[tuple[str, Any]]:
        """All parameters, from some values in order or by name. None is one that is not given."""
        if not isinstance(args, Mapping | list | tuple):
            raise InputError(f"args must be a list or a dict, not {type(args).__name__}")
        keyed = args.items() if isinstance(args, Mapping) else enumerate(args)
        names, values = [*self.signature], dict.fromkeys(self.signature, _NOT_GIVEN)
        for key, value in [*enumerate(positional), *keyed]:
            name = names[key] if isinstance(key, int) and 0 <= key < len(names) else key
            if name not in values:
                cure = f"name one of {', '.join(names)}"
                raise InputError(f"{self.name} has no argument {key!r}", cure=cure)
            values[name] = _NOT_GIVEN if value is None else value
        flat = self.arguments([*values.values()], Allocations({}, is_tuning=False).view)
        return [*flat, *dict.fromkeys(_SCRATCH).items()]

    def _parameters(
        self,
        name: str,
        kind: Any,
        value: Any,
        view: BytesOf,
        layouts: Iterator[Any],
    ) -> Iterator[tuple[str, Any]]:
        if isinstance(kind, tuple):
            members = [_NOT_GIVEN] * len(kind) if value is _NOT_GIVEN else value
            for at, (own, member) in enumerate(zip(kind, members, strict=True)):
                yield from self._parameters(f"{name}[{at}]", own, member, view, layouts)
        elif kind.startswith("tensordesc"):
            yield from _descriptor(name, value, view, next(layouts, None))
        elif kind != "constexpr":
            yield name, None if value is _NOT_GIVEN else _number_or_array(name, kind, value, view)


def _number_or_array(name: str, kind: str, value: Any, view: BytesOf) -> Any:
    if isinstance(value, str | range):  # it describes inputs to `check`
        return value
    if kind.startswith("*"):
        is_address = value is None or isinstance(value, int)
        return np.uint64(value or 0) if is_address else view(value)
    try:
        if kind == "bf16":
            return np.uint16(np.float32(value).view(np.uint32) >> 16)
        if kind.startswith("f"):
            with np.errstate(over="ignore"):
                return np.dtype(f"f{int(kind.lstrip('fp')) // 8}").type(float(value))
        size = _INTEGER_BYTES[kind[1:]]
        return np.dtype(f"u{size}").type(index(value) % 256**size)
    except (TypeError, ValueError, KeyError):
        raise InputError(f"{name} takes Triton's {kind}, not {value!r:.40}") from None


def _descriptor(name: str, value: Any, view: BytesOf, layout: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.ndarray):
        strides = [stride // value.itemsize for stride in value.strides]
        value = SimpleNamespace(base=value, shape=value.shape, strides=strides, padding="zero")
    elif not hasattr(value, "block_shape"):
        cure = "give a TensorDescriptor, or the NumPy array to describe"
        raise InputError(f"{name} is a tensor descriptor", cure=cure)
    memory = view(value.base)

    def integers(what: str, kind: str) -> list[tuple[str, Any]]:
        numbers = enumerate(getattr(value, what))
        return [
            (f"{name}.{what}[{at}]", _number_or_array(name, kind, each, view))
            for at, each in numbers
        ]

    if layout:
        yield name, _tensor_map(value, memory, layout)
    else:  # before sm_90, a descriptor is a pointer and numbers
        yield from [(name, memory), *integers("shape", "i64"), *integers("strides", "i64")]
        yield f"{name}.padding", np.uint8(value.padding == "nan")
        if hasattr(import_module("triton.tools.tensor_descriptor").TensorDescriptor, _TF32_FLAG):
            yield f"{name}.{_TF32_FLAG}", np.uint8(getattr(value, _TF32_FLAG, False))
    yield from [*integers("shape", "i32"), *integers("strides", "i64")]


def _tensor_map(descriptor: Any, memory: HostArray, layout: Any) -> TensorMap:
    traits = layout | vars(descriptor)
    for trait in ("fp4_padded", "is_im2col", _TF32_FLAG):
        if traits.get(trait):
            raise UnmodelledDescriptorError(f"a tensor descriptor with {trait} is not modelled")
    dtype = np.dtype(_ELEMENT_TYPES[layout["elem_type"]])
    strides = [stride * dtype.itemsize for stride in descriptor.strides]
    # A descriptor may claim more than there is, so long as the kernel keeps away from that.
    first = memory[: dtype.itemsize].view(dtype)
    array = np.lib.stride_tricks.as_strided(first, tuple(descriptor.shape), strides)
    described = TensorMap(array, box=layout["block_size"], swizzle=_SWIZZLES[layout["swizzle"]])
    object.__setattr__(described, "fill", descriptor.padding)  # bfloat16 has a NaN too
    return described
