from ir_tests.ops.cases import case
from nvsync import shared
from nvsync.ops.operands import F64, I8, I32


@case(pure=True)
def static_arrays(b, arg):
    return shared.array(b, I8, 3), shared.array(b, F64, 5), shared.array(b, I32, 64, align=128)


@case(pure=True)
def dynamic_views(b, arg):
    return shared.dynamic(b, I32, align=128), shared.dynamic(b, F64, offset=arg.i64)


@case(pure=True)
def swizzle(b, arg):
    element = b.gep(shared.array(b, I32, 256, align=1024), [arg.i32])
    return [b.load(shared.swizzle(b, element, each)) for each in ("none", "32B", "64B", "128B")]
