"""CTA pairs: the two CTAs of a cluster whose ranks differ in the lowest bit alone."""

from __future__ import annotations

from collections.abc import Callable

from nvsync.ptx.flow import STOP, Op
from nvsync.simulator.lanes import units
from nvsync.simulator.operands import Decoder
from nvsync.simulator.problems import Fault, Problem, count, merged
from nvsync.simulator.state import Cta, Obstacle, Strand


class _Rendezvous(Obstacle):
    """Warps of a pair that wait for one of the other CTA, with their operands."""

    def __init__(self) -> None:
        self.warps: list[tuple[Strand, tuple[int, ...]]] = []

    def explain(self, waiting: list[Strand]) -> Problem:
        cta = waiting[0].cta
        peer = cta.cohort.ctas[cta.rank ^ 1]
        parties = [strand.party("waiting for its peer") for strand in waiting]
        parties += [strand.party("waiting elsewhere") for strand in peer.waiting] or peer.departed()
        message = f"no warp of the peer CTA joins in {waiting[0].op.instruction.mnemonic}"
        cure = "let one warp of each CTA execute it, with the same barriers before it"
        return Problem("deadlock", message, cure, merged(parties))


def ctas_of(d: Decoder, strand: Strand) -> list[Cta]:
    """Those on which an instruction works, the even one first."""
    cta = strand.cta
    if not d.has("cta_group::2"):
        return [cta]
    if len(cta.cohort.ctas) % 2:
        message = f"cta_group::2 is used in a cluster of {count(len(cta.cohort.ctas), 'CTA')}"
        raise Fault("cta-pair", message, "launch clusters of an even size")
    return cta.cohort.ctas[cta.rank & ~1 :][:2]


def together(
    d: Decoder,
    strand: Strand,
    operands: Callable[[int], tuple[int, ...]],
    act: Callable[[Strand, tuple[int, ...]], None],
) -> Op:
    """Each warp acts, in a pair once one of the peer has come. That wait orders nothing.

    The first of a warp's `operands` must equal its partner's. `act` moves the warp on.
    """
    ctas = ctas_of(d, strand)
    for bits, own in [(warp, operands(warp)) for warp in units(strand.lanes.bits)]:
        warp = strand.split(bits)
        if len(ctas) == 1:
            act(warp, own)
            continue
        rendezvous = ctas[0].obstacles.setdefault((_Rendezvous, d.words[0]), _Rendezvous())
        assert isinstance(rendezvous, _Rendezvous)
        if not rendezvous.warps or rendezvous.warps[0][0].cta is warp.cta:
            rendezvous.warps.append((warp, own))
            warp.wait(rendezvous)
            continue
        partner, theirs = rendezvous.warps.pop(0)
        del partner.cta.waiting[partner]
        if own[:1] != theirs[:1]:
            message = f"the CTAs of a pair give {own[0]} and {theirs[0]} columns"
            raise Fault("cta-pair", message, "give both the same", partner.party("its peer"))
        act(partner, theirs)
        act(warp, own)
    return STOP
