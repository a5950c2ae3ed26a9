from ir_tests.ops.cases import case
from nvsync import cluster, copy

EVICT_FIRST = 0x12F0_0000_0000_0000


@case("sm_80", orders_memory=True)
def cp_async(b, arg):
    for size in (4, 8, 16):
        copy.cp_async(b, arg.shared, arg.global_, size)
    copy.cp_async(b, arg.shared, arg.generic, 16, cache="ca", pred=arg.flag)
    copy.cp_async(b, arg.generic, arg.global_, 16, cache="cg", src_size=arg.i32)
    copy.cp_async(b, arg.shared, arg.global_, 8, src_size=3)


@case("sm_80", orders_memory=True)
def cp_async_hints(b, arg):
    for prefetch in (64, 128, 256):
        copy.cp_async(b, arg.shared, arg.global_, 16, prefetch=prefetch)
    copy.cp_async(b, arg.shared, arg.global_, 4, cache_hint=arg.i64)
    copy.cp_async(b, arg.shared, arg.global_, 16, src_size=8, prefetch=128, cache_hint=arg.i64)


@case("sm_75", orders_memory=True)
def cp_async_by_load_and_store(b, arg):
    copy.cp_async(b, arg.shared, arg.global_, 16, pred=arg.flag)
    copy.cp_async(b, arg.shared, arg.global_, 4, src_size=arg.i32)
    copy.commit_group(b)
    copy.wait_group(b)
    copy.wait_all(b)


@case("sm_80", orders_memory=True)
def groups(b, arg):
    copy.commit_group(b)
    copy.wait_group(b, 2)
    copy.wait_all(b)


@case("sm_80", orders_memory=True)
def mbarrier_arrive(b, arg):
    copy.mbarrier_arrive(b, arg.mbarrier)
    copy.mbarrier_arrive(b, arg.mbarrier, noinc=True, pred=arg.flag)
    copy.mbarrier_arrive(b, arg.generic, noinc=True)


@case(orders_memory=True)
def bulk_load(b, arg):
    copy.bulk_load(b, arg.shared, arg.global_, 1024, mbarrier=arg.mbarrier)
    copy.bulk_load(
        b,
        arg.shared,
        arg.generic,
        arg.i32,
        mbarrier=arg.mbarrier,
        cache_hint=arg.i64,
        pred=arg.flag,
    )


@case(orders_memory=True)
def bulk_load_into_the_cluster(b, arg):
    copy.bulk_load(b, arg.shared, arg.global_, 16, mbarrier=arg.mbarrier, rank=arg.i32)
    copy.bulk_load(b, arg.generic, arg.global_, 32, mbarrier=arg.mbarrier)
    copy.bulk_load(b, arg.shared, arg.global_, 48, mbarrier=arg.mbarrier, multicast=0b11)
    copy.bulk_load(
        b, arg.shared, arg.global_, 64, mbarrier=arg.mbarrier, multicast=arg.i32, cache_hint=arg.i64
    )


@case(orders_memory=True)
def bulk_store(b, arg):
    copy.bulk_store(b, arg.global_, arg.shared, 1024)
    copy.bulk_store(b, arg.global_, arg.generic, arg.i32, cache_hint=EVICT_FIRST, pred=arg.flag)


@case(orders_memory=True)
def bulk_to_peer(b, arg):
    copy.bulk_to_peer(b, arg.shared, arg.generic, 256, mbarrier=arg.mbarrier, rank=1)
    tile, full = (cluster.mapa(b, own, arg.i32) for own in (arg.shared, arg.mbarrier))
    copy.bulk_to_peer(b, tile, arg.shared, arg.j32, mbarrier=full, pred=arg.flag)


@case(orders_memory=True)
def bulk_groups(b, arg):
    copy.bulk_commit_group(b)
    copy.bulk_wait_group(b, 1, read=True)
    copy.bulk_wait_group(b)
    copy.bulk_commit_group(b, pred=arg.flag)
    copy.bulk_wait_group(b, pred=arg.flag)


@case(orders_memory=True)
def tensor_load(b, arg):
    coords = [arg.i32, -1, arg.i16, arg.i64, 4]
    for rank in range(1, 6):
        copy.tensor_load(b, arg.shared, arg.tensor_map, coords[:rank], mbarrier=arg.mbarrier)
    copy.tensor_load(
        b, arg.shared, arg.global_, [0], mbarrier=arg.mbarrier, cache_hint=arg.i64, pred=arg.flag
    )


@case(orders_memory=True)
def tensor_load_into_the_cluster(b, arg):
    for options in ({"rank": 1}, {"multicast": 0b1111}, {"multicast": arg.i16, "cache_hint": 0}):
        copy.tensor_load(b, arg.shared, arg.tensor_map, [8, 2], mbarrier=arg.mbarrier, **options)


@case(orders_memory=True)
def tensor_store(b, arg):
    coords = [arg.i32, 1, arg.j32, 3, 4]
    for rank in range(1, 6):
        copy.tensor_store(b, arg.tensor_map, coords[:rank], arg.shared)
    copy.tensor_store(b, arg.generic, [0, 0], arg.shared, cache_hint=arg.i64, pred=arg.flag)


@case()
def prefetch_tensor_map(b, arg):
    copy.prefetch_tensor_map(b, arg.tensor_map)
    copy.prefetch_tensor_map(b, arg.global_, pred=arg.flag)
