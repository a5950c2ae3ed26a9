"""The few functions of the driver that programs of the runtime use: above all, for tensor maps."""

from __future__ import annotations

import numpy as np
from cuda.bindings import driver

from nvsync.hosts.cuda.call import Call, Refusal
from nvsync.hosts.cuda.modelling import Int32, models
from nvsync.simulator import tensors

# By CUtensorMapDataType: the size of an element, and its kind as `tensors.LAYOUT` has it.
_TYPES = ("u1", "u2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "b2", "f4", "f4", "f4")
_ELEMENTS = [(int(size), kind) for kind, size in map(tuple, _TYPES)]
# By CUtensorMapSwizzle: its width and its atomicity.
_SWIZZLES = {0: (0, 0), 1: (32, 0), 2: (64, 0), 3: (128, 0), 4: (128, 1), 6: (128, 2)}
_NOT_FOUND = 1


@models("cudaGetDriverEntryPoint", "cudaGetDriverEntryPointByVersion")
def entry_point(call: Call, name: int, out: int) -> None:
    """A function that is not modelled is named when it is called."""
    symbol = call.wire.string(name)
    address = symbol.startswith("cu") and "cuda" not in symbol and call.wire.export(symbol)
    call.give("Q", out, address)
    if status := call.words[4 if "Version" in call.name else 3]:
        call.give("i", status, 0 if address else _NOT_FOUND)


@models("cuInit")
def init(call: Call, flags: Int32) -> None:
    if flags:
        raise Refusal("InvalidValue")


@models("cuGetErrorName", "cuGetErrorString")
def describe_error(call: Call, code: Int32, out: int) -> None:
    if code not in set(driver.CUresult):
        raise Refusal("InvalidValue")
    call.give("Q", out, call.constant(driver.CUresult(code).name.encode()))


@models("cuTensorMapEncodeTiled")
def encode_tiled(
    call: Call,
    out: int,
    element: Int32,
    rank: Int32,
    address: int,
    shape_at: int,
    strides_at: int,
    box_at: int,
    steps_at: int,
    interleave: Int32,
    swizzle: Int32,
    _promotion: Int32,
    fill: Int32,
) -> None:
    def require(holds: bool, rule: str) -> None:
        if not holds:
            call.misuse("InvalidValue", f"{call.name} refuses this tensor map: {rule}")

    require(1 <= rank <= 5, f"its rank must be from 1 to 5, not {rank}")
    shape, box = call.wire.get(f"{rank}Q", shape_at), call.wire.get(f"{rank}I", box_at)
    strides, steps = call.wire.get(f"{rank - 1}Q", strides_at), call.wire.get(f"{rank}I", steps_at)
    require(all(1 <= n <= 8 for n in steps), f"element strides must be from 1 to 8, not {steps}")
    for is_plain, what in (
        (0 <= element < len(_ELEMENTS), "packed elements"),
        (swizzle in _SWIZZLES, f"the swizzle mode {swizzle}"),
        (not interleave, "interleaving"),
        (set(steps[1:]) <= {1}, "element strides"),
    ):
        if not is_plain:
            call.unmodelled(f"a tensor map with {what}")
    (size, kind), (width, atomicity) = _ELEMENTS[element], _SWIZZLES[swizzle]
    row = box[0] * size
    require(address % 16 == 0, "its address must be a multiple of 16")
    require(all(1 <= n <= 2**32 for n in shape), f"sizes must be from 1 to 2**32, not {shape}")
    require(
        all(n % 16 == 0 and n < 2**40 for n in strides),
        f"strides must be multiples of 16 below 2**40, not {strides}",
    )
    require(all(1 <= n <= 256 for n in box), f"the box must have sizes from 1 to 256, not {box}")
    require(row % 16 == 0, f"a row of the box must be a multiple of 16 bytes, not {row}")
    require(row <= (width or row), f"a row of the box has {row} bytes, and the swizzle {width}")
    require(not atomicity or call.driver.arch.sm >= 100, "a swizzle in atoms needs sm_100")
    require(not fill or kind in "fb", "only floats can be filled with NaN")
    record = np.zeros(1, tensors.LAYOUT)
    axes = ([*sizes, 1, 1, 1, 1][:5] for sizes in (shape, (size, *strides), box))
    record[0] = (tensors.MARK, address, rank, size, kind, width, bool(fill), *axes, atomicity)
    call.give(f"{tensors.BYTES}s", out, record.tobytes())


@models("cuTensorMapReplaceAddress")
def replace_address(call: Call, tensor_map: int, address: int) -> None:
    record = np.frombuffer(call.wire.read(tensor_map, tensors.BYTES), tensors.LAYOUT)
    if record["mark"] != tensors.MARK or address % 16:
        message = (
            f"{call.name} needs an encoded tensor map, and an address that is a multiple of 16"
        )
        call.misuse("InvalidValue", message)
    record["address"] = address
    call.wire.write(tensor_map, record.tobytes())
