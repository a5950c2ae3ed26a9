from ir_tests.ops.cases import case
from nvsync import cluster, mbarrier


@case("sm_90", orders_memory=True)
def arrive_and_wait(b, arg):
    for aligned in (True, False):
        cluster.arrive(b, aligned=aligned)
        cluster.wait(b, aligned=aligned)


@case("sm_90", orders_memory=True)
def arrive_relaxed(b, arg):
    for aligned in (True, False):
        cluster.arrive(b, sem="relaxed", aligned=aligned)
        cluster.wait(b, aligned=aligned)


@case("sm_90", orders_memory=True)
def sync(b, arg):
    cluster.sync(b)
    cluster.sync(b, sem="relaxed", aligned=False)


@case("sm_90", pure=True)
def mapa(b, arg):
    b.store(arg.j32, cluster.mapa(b, arg.shared, arg.i32))
    return b.load(cluster.mapa(b, arg.generic, 1))


@case("sm_100", orders_memory=True)
def try_cancel(b, arg):
    cluster.try_cancel(b, arg.shared, arg.mbarrier)
    cluster.try_cancel(b, arg.generic, arg.mbarrier, pred=arg.flag)


@case("sm_100a", orders_memory=True)
def try_cancel_multicast(b, arg):
    cluster.try_cancel(b, arg.shared, arg.mbarrier, multicast=True)


@case("sm_100", orders_memory=True)
def query_cancel(b, arg):
    cluster.try_cancel(b, arg.shared, arg.mbarrier)
    mbarrier.wait(b, arg.mbarrier, parity=0)
    return cluster.query_cancel(b, arg.shared)
