from ir_tests.ops.cases import case
from nvsync import sreg


@case(pure=True)
def thread_and_grid(b, arg):
    return [
        read(b, axis) for read in (sreg.tid, sreg.ntid, sreg.ctaid, sreg.nctaid) for axis in "xyz"
    ]


@case(pure=True)
def lanes(b, arg):
    return sreg.laneid(b), [sreg.lanemask(b, lanes) for lanes in ("eq", "lt", "le", "gt", "ge")]


@case(pure=True)
def linear(b, arg):
    reads = (sreg.thread_index, sreg.thread_count, sreg.warp_index, sreg.cta_index, sreg.cta_count)
    return [read(b) for read in reads]


@case(pure=True, block=128)
def linear_in_a_fixed_block(b, arg):
    return sreg.thread_index(b), sreg.thread_count(b), sreg.warp_index(b)


@case(pure=True)
def cluster(b, arg):
    reads = (sreg.clusterid, sreg.nclusterid, sreg.cluster_ctaid, sreg.cluster_nctaid)
    ranks = [sreg.cluster_ctarank(b), sreg.cluster_nctarank(b), sreg.read(b, "is_explicit_cluster")]
    return [read(b, axis) for read in reads for axis in "xyz"] + ranks


@case()
def changing(b, arg):
    names = ("clock", "clock_hi", "globaltimer_lo", "globaltimer_hi", "warpid", "smid")
    counters = [sreg.read(b, name) for name in (*names, *(f"pm{n}" for n in range(8)))]
    return sreg.clock64(b), sreg.globaltimer(b), counters


@case()
def wide_counters(b, arg):
    return [sreg.read(b, f"pm{n}_64") for n in range(8)]


@case(pure=True)
def launch(b, arg):
    names = ("nwarpid", "nsmid", "gridid", "dynamic_smem_size", "total_smem_size")
    return [sreg.read(b, name) for name in names], sreg.envreg(b, 0), sreg.envreg(b, 31)


@case(pure=True)
def graph(b, arg):
    return sreg.read(b, "current_graph_exec")


@case(pure=True)
def reserved_shared(b, arg):
    return [sreg.read(b, f"reserved_smem_offset_{part}") for part in ("begin", "end", "cap", 0, 1)]


@case(pure=True)
def aggregate_shared(b, arg):
    return sreg.read(b, "aggr_smem_size")
