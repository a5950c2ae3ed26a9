from ir_tests.ops.cases import case
from nvsync import mma

ELEMENTS = ("f16", "bf16", "tf32", "e4m3", "e5m2", "s8", "u8")


def product(b, addend, word, element, depth, **options):
    left, right = [word] * (depth // 8), [word] * (depth // 16)
    return mma.sync(b, [addend] * 4, left, right, element, **options)[-1]


@case("sm_75")
def shallow_halves(b, arg):
    return [product(b, addend, arg.i32, "f16", 16) for addend in (arg.f32, arg.f16)]


@case("sm_80")
def floats(b, arg):
    shapes = [("f16", 32), ("bf16", 16), ("bf16", 32), ("tf32", 16), ("tf32", 32)]
    return [product(b, arg.f32, arg.i32, t, depth, right_type=t) for t, depth in shapes]


@case("sm_80")
def integers(b, arg):
    return (
        product(b, arg.j32, arg.i32, "s8", 16, right_type="u8"),
        product(b, arg.j32, arg.i32, "u8", 32, right_type="s8", satfinite=True),
    )


@case("sm_89")
def fp8(b, arg):
    return [
        product(b, arg.f32, arg.i32, left, 32, right_type=right)
        for left, right in (("e4m3", "e5m2"), ("e5m2", "e4m3"))
    ]


@case("sm_89")
def shallow_fp8(b, arg):
    return product(b, arg.f32, arg.i32, "e4m3", 16)


@case("sm_89")
def fp8_into_halves(b, arg):
    return product(b, arg.f16, arg.i32, "e5m2", 32)


@case("sm_75", orders_memory=True)
def ldmatrix(b, arg):
    loads = [mma.ldmatrix(b, arg.shared, count) for count in (1, 2)]
    return loads, mma.ldmatrix(b, arg.generic, trans=True)


@case("sm_90", orders_memory=True)
def stmatrix(b, arg):
    mma.stmatrix(b, arg.shared, [arg.i32])
    mma.stmatrix(b, arg.shared, [arg.i32, arg.f32])
    mma.stmatrix(b, arg.generic, [arg.i32, arg.j32] * 2, trans=True)


@case("sm_80", pure=True)
def pack(b, arg):
    rounded = [mma.pack(b, [arg.f32, arg.g32], element) for element in ("f16", "bf16")]
    return rounded, mma.pack(b, [arg.f16] * 2, "f16")


@case("sm_75", pure=True)
def layouts(b, arg):
    found = [mma.layout(b, "left", element)[-1] for element in ELEMENTS]
    found += [mma.address_layout(b, "down", element) for element in ELEMENTS]
    found += [mma.layout(b, "right", k=8), mma.layout(b, "sums"), mma.address_layout(b, "across")]
    return found
