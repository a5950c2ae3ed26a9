from ir_tests.ops.cases import case
from nvsync import cluster, mbarrier
from nvsync.ops.operands import I32


@case("sm_80", orders_memory=True)
def init(b, arg):
    mbarrier.init(b, arg.mbarrier, 128)
    mbarrier.init(b, b.gep(arg.mbarrier, [I32(1)]), arg.i64, pred=arg.flag)
    mbarrier.init(b, arg.generic, (1 << 20) - 1)


@case("sm_80")
def inval(b, arg):
    mbarrier.inval(b, arg.mbarrier)
    mbarrier.inval(b, arg.generic, pred=arg.flag)


@case("sm_80", orders_memory=True)
def arrive(b, arg):
    mbarrier.arrive(b, arg.mbarrier, token=False, pred=arg.flag)
    return [
        mbarrier.arrive(b, address, drop=drop)
        for address in (arg.mbarrier, arg.generic)
        for drop in (False, True)
    ]


@case("sm_80", orders_memory=True)
def arrive_no_complete(b, arg):
    mbarrier.arrive(b, arg.mbarrier, no_complete=True)
    mbarrier.arrive(b, arg.generic, no_complete=True, count=arg.i32)
    mbarrier.arrive(b, arg.mbarrier, no_complete=True, count=3, drop=True)


@case("sm_80", pure=True)
def pending_count(b, arg):
    return mbarrier.pending_count(b, mbarrier.arrive(b, arg.mbarrier, no_complete=True))


def counted(b, barrier, generic, count, flag):
    mbarrier.arrive(b, generic, count=count, drop=True, pred=flag)
    return mbarrier.arrive(b, barrier, count=4), mbarrier.arrive(b, barrier, count=count)


@case(orders_memory=True)
def arrive_count(b, arg):
    return counted(b, arg.mbarrier, arg.generic, arg.i32, arg.flag)


@case("sm_80", orders_memory=True)
def arrive_count_by_no_complete(b, arg):
    return counted(b, arg.mbarrier, arg.generic, arg.i32, arg.flag)


@case(orders_memory=True)
def arrive_relaxed(b, arg):
    return [
        mbarrier.arrive(b, arg.mbarrier, sem="relaxed"),
        mbarrier.arrive(b, arg.generic, sem="relaxed", count=2, drop=True),
    ]


@case(orders_memory=True)
def arrive_cluster_scope(b, arg):
    mbarrier.arrive(b, arg.generic, scope="cluster", token=False)
    return [
        mbarrier.arrive(b, arg.mbarrier, scope="cluster"),
        mbarrier.arrive(b, arg.mbarrier, scope="cluster", count=arg.i32, drop=True),
    ]


@case(orders_memory=True)
def arrive_expect_tx(b, arg):
    mbarrier.arrive(b, arg.generic, expect_tx=16, token=False, pred=arg.flag)
    return [
        mbarrier.arrive(b, arg.mbarrier, expect_tx=4096),
        mbarrier.arrive(b, arg.generic, expect_tx=arg.i32, drop=True),
        mbarrier.arrive(b, arg.mbarrier, expect_tx=0, sem="relaxed", scope="cluster"),
    ]


@case(orders_memory=True)
def arrive_remote(b, arg):
    mbarrier.arrive(b, arg.mbarrier, rank=1)
    mbarrier.arrive(b, arg.mbarrier, rank=arg.i32, count=2, pred=arg.flag)
    mbarrier.arrive(b, arg.mbarrier, rank=1, scope="cta", drop=True)
    mbarrier.arrive(b, arg.generic, rank=0, expect_tx=512, sem="relaxed")


@case(orders_memory=True)
def arrive_through_mapa(b, arg):
    mbarrier.arrive(b, b.gep(cluster.mapa(b, arg.mbarrier, arg.i32), [I32(1)]))
    mbarrier.arrive(b, cluster.mapa(b, arg.generic, 1), expect_tx=64)


@case(orders_memory=True)
def transaction_bytes(b, arg):
    for count in (mbarrier.expect_tx, mbarrier.complete_tx):
        count(b, arg.mbarrier, 256)
        count(b, arg.generic, arg.i32, scope="cluster", pred=arg.flag)
        count(b, arg.mbarrier, 16, rank=1)
        count(b, arg.mbarrier, 32, rank=0, scope="cta")


@case("sm_80", orders_memory=True)
def test_wait_token(b, arg):
    token = mbarrier.arrive(b, arg.mbarrier)
    return [mbarrier.test_wait(b, address, token=token) for address in (arg.mbarrier, arg.generic)]


@case("sm_80", orders_memory=True)
def test_wait_parity(b, arg):
    return [
        mbarrier.test_wait(b, arg.mbarrier, parity=1),
        mbarrier.test_wait(b, arg.mbarrier, parity=arg.flag),
        mbarrier.test_wait(b, arg.generic, parity=arg.i32),
    ]


@case(orders_memory=True)
def try_wait(b, arg):
    token = mbarrier.arrive(b, arg.mbarrier)
    return [
        mbarrier.try_wait(b, arg.mbarrier, parity=0),
        mbarrier.try_wait(b, arg.generic, parity=arg.i32, suspend_ns=1000),
        mbarrier.try_wait(b, arg.generic, token=token),
        mbarrier.try_wait(b, arg.mbarrier, token=token, suspend_ns=arg.j32),
    ]


def waits(b, barrier, generic, parity):
    mbarrier.wait(b, barrier, parity=0)
    mbarrier.wait(b, generic, parity=parity, suspend_ns=10_000_000, label="full")
    mbarrier.wait(b, barrier, token=mbarrier.arrive(b, barrier))


@case(orders_memory=True)
def wait(b, arg):
    waits(b, arg.mbarrier, arg.generic, arg.i32)


@case("sm_80", orders_memory=True)
def wait_by_test_wait(b, arg):
    waits(b, arg.mbarrier, arg.generic, arg.i32)


def polls(b, barrier, **ordering):
    phases = ({"parity": 0}, {"token": mbarrier.arrive(b, barrier)})
    return [
        poll(b, barrier, **phase, **ordering)
        for phase in phases
        for poll in (mbarrier.test_wait, mbarrier.try_wait, mbarrier.wait)
    ]


@case(orders_memory=True)
def waits_relaxed(b, arg):
    return polls(b, arg.mbarrier, sem="relaxed")


@case(orders_memory=True)
def waits_cluster_scope(b, arg):
    return polls(b, arg.mbarrier, scope="cluster")


@case(orders_memory=True)
def waits_relaxed_cluster_scope(b, arg):
    return polls(b, arg.generic, sem="relaxed", scope="cluster")
