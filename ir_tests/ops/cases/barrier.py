from ir_tests.ops.cases import case
from nvsync import barrier


@case(orders_memory=True)
def sync_all(b, arg):
    barrier.sync(b)
    barrier.sync(b, 15, aligned=False)


@case(orders_memory=True)
def sync_count(b, arg):
    barrier.sync(b, 1, count=64)
    barrier.sync(b, 2, count=1024, aligned=False)


@case(orders_memory=True)
def arrive(b, arg):
    barrier.arrive(b, 1, count=64)
    barrier.arrive(b, 2, count=96, aligned=False)


@case(orders_memory=True)
def run_time_operands(b, arg):
    for aligned in (True, False):
        barrier.sync(b, arg.i32, aligned=aligned)
        barrier.sync(b, arg.i64, count=arg.i16, aligned=aligned)
        barrier.arrive(b, arg.i32, count=arg.j32, aligned=aligned)


@case(orders_memory=True)
def red_all(b, arg):
    return [
        barrier.red(b, op, arg.i32, aligned=aligned)
        for op in ("popc", "and", "or")
        for aligned in (True, False)
    ]


@case(orders_memory=True)
def red_count(b, arg):
    return [
        barrier.red(b, op, arg.flag, id=id, count=count, aligned=aligned)
        for op in ("popc", "and", "or")
        for id, count, aligned in ((3, 64, True), (arg.i32, arg.j32, False))
    ]
