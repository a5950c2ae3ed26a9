"""What a check found, as objects, as text and as JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from nvsync.errors import Location
from nvsync.simulator.problems import Threads, count

Kind: TypeAlias = Literal["deadlock", "race", "misuse", "repair", "limit"]
Severity: TypeAlias = Literal["error", "warning", "undecided"]
EventKind: TypeAlias = Literal["sync", "arrive", "wait", "copy", "fence", "spin", "exit"]

FORMAT_VERSION = 1
_SITES_SHOWN, _GROUPS_SHOWN, _WIDTH = 8, 3, 100

CLASSES: dict[str, tuple[Kind, Severity, str]] = {
    "deadlock": ("deadlock", "error", "Threads wait or spin for ever."),
    "data-race": ("race", "error", "Nothing orders two accesses, and one of them writes."),
    "weak-ordering": (
        "race",
        "error",
        "Threads synchronize, but with no release and acquire of a scope that spans them.",
    ),
    "narrow-scope": (
        "race",
        "error",
        "Two atomic accesses race, as a scope leaves the other thread out.",
    ),
    "missing-wait": (
        "race",
        "error",
        "Memory is used before the copy or wgmma that touches it has ended.",
    ),
    "missing-proxy-fence": (
        "race",
        "error",
        "A write reaches the async or tensormap proxy with no proxy fence.",
    ),
    "barrier-overrun": (
        "race",
        "error",
        "In some schedule an arrival or a wait falls in another phase.",
    ),
    "exit-while-in-use": ("race", "error", "A CTA can exit while its shared memory is in use."),
    "mbarrier-uninitialized": (
        "race",
        "error",
        "An mbarrier is used before its init is visible, or after its end.",
    ),
    "mbarrier-in-use": (
        "race",
        "error",
        "An mbarrier can be invalidated or initialised again while in use.",
    ),
    "divergent": ("misuse", "error", "Only part of a warp reaches an aligned instruction."),
    "wrong-mask": (
        "misuse",
        "error",
        "A warp operation's mask is not the set of lanes that execute it.",
    ),
    "count-mismatch": ("misuse", "error", "The counts of one barrier disagree."),
    "out-of-bounds": ("misuse", "error", "An access lies outside its variable or buffer."),
    "misaligned": ("misuse", "error", "An address is not aligned as its instruction requires."),
    "wrong-space": ("misuse", "error", "An address is used in another state space than its own."),
    "bad-operand": (
        "misuse",
        "error",
        "An id, count, size, mask or tensor map is invalid.",
    ),
    "trap": ("misuse", "error", "The kernel traps on these inputs."),
    "exit-splits-warp": (
        "misuse",
        "warning",
        "Part of a warp exits instead of reaching an instruction that names it.",
    ),
    "lanes-can-lag": (
        "race",
        "warning",
        "Lanes can miss an mbarrier's phase if one lane of their warp runs ahead.",
    ),
    "warp-waits-for-itself": (
        "deadlock",
        "warning",
        "Lanes spin on a write by their own warp, which can hang on a GPU.",
    ),
    "wide-parity": ("misuse", "warning", "An mbarrier's parity is neither 0 nor 1."),
    "peer-not-started": (
        "race",
        "warning",
        "Another CTA's shared memory is used before it is known to run.",
    ),
    "compile-warning": ("repair", "warning", "The compile repaired the IR, or warned of it."),
    "unknown-value": (
        "limit",
        "undecided",
        "An unknown value reaches a branch, an address or a barrier.",
    ),
    "unmodelled": (
        "limit",
        "undecided",
        "An instruction or function with effects is not modelled.",
    ),
    "step-limit": ("limit", "undecided", "The kernel runs for more than max_steps."),
    "memory-limit": ("limit", "undecided", "A buffer or the stack grows past its limit."),
}
CODES = {code: meaning for code, (_, _, meaning) in CLASSES.items()}


@dataclass(frozen=True)
class Site:
    """A line that has a part in a finding, and the threads that play it there."""

    location: Location
    role: str
    instruction: str = ""
    ptx_line: int | None = None
    source: str | None = None
    threads: tuple[Threads, ...] = ()

    def render(self) -> str:
        who = [
            *map(str, self.threads[:_GROUPS_SHOWN]),
            *["others"] * (len(self.threads) > _GROUPS_SHOWN),
        ]
        role = f"{'; '.join(who)}: {self.role}" if who else self.role
        quoted = dict.fromkeys(_one_line(text) for text in (self.source, self.instruction) if text)
        return "\n".join([f"  {self.location}: {role}", *(f"    | {text}" for text in quoted)])

    def to_dict(self) -> dict[str, Any]:
        threads = [
            {"ctas": [*map(list, t.ctas)], "threads": [*map(list, t.threads)]} for t in self.threads
        ]
        return {**vars(self), "location": _as_dict(self.location), "threads": threads}


@dataclass(frozen=True)
class Finding:
    """`code` is stable; `CODES` says what each means. The first site is the main one."""

    code: str
    kind: Kind
    severity: Severity
    message: str
    cure: str | None
    sites: tuple[Site, ...]

    @property
    def location(self) -> Location:
        return self.sites[0].location

    def render(self) -> str:
        lines = [f"{self.location}: {self.severity}: {self.message} [{self.code}]"]
        lines += (site.render() for site in self.sites[:_SITES_SHOWN] if site.role)
        if len(self.sites) > _SITES_SHOWN:
            lines.append(f"  and {count(len(self.sites) - _SITES_SHOWN, 'more place')}")
        return "\n".join([*lines, f"  help: {self.cure}"] if self.cure else lines)

    def __str__(self) -> str:
        return self.render()

    def to_dict(self) -> dict[str, Any]:
        sites = [site.to_dict() for site in self.sites]
        return {**vars(self), "location": _as_dict(self.location), "sites": sites}


@dataclass(frozen=True)
class Event:
    """Warps synchronize, in logical time. `end` is None for a wait that is never released."""

    cta: int
    warps: tuple[int, ...]
    start: int
    end: int | None
    kind: EventKind
    object: str
    phase: int | None
    location: Location
    ptx_line: int


@dataclass(frozen=True, repr=False)
class Report:
    """The outcome of `nvsync.check`. `coverage` says what the verdict holds for."""

    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    cluster: tuple[int, int, int]
    resident: int | None
    findings: tuple[Finding, ...]
    every_schedule: bool
    schedules: int
    steps: int
    coverage: str
    timeline: tuple[Event, ...] = ()

    @property
    def verdict(self) -> Literal["verified", "failed", "undecided"]:
        if self.errors:
            return "failed"
        return "undecided" if any(f.severity == "undecided" for f in self.findings) else "verified"

    @property
    def ok(self) -> bool:
        return self.verdict == "verified"

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def warnings(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "warning")

    def exit_code(self, strict: bool = False) -> int:
        """0 if verified, 1 for errors and, if `strict`, warnings, and 3 if undecided."""
        if self.errors or (strict and self.warnings):
            return 1
        return 0 if self.ok else 3

    def render(self) -> str:
        counts = [
            count(len(found), noun)
            for found, noun in ((self.errors, "error"), (self.warnings, "warning"))
            if found
        ]
        summary = f"{self.kernel}: {', '.join([self.verdict, *counts])}. {self.coverage}"
        return "\n\n".join([*(finding.render() for finding in self.findings), summary])

    def __str__(self) -> str:
        return self.render()

    def __repr__(self) -> str:
        codes = ", ".join(dict.fromkeys(finding.code for finding in self.findings))
        return f"<Report on {self.kernel}: {self.verdict}{f' ({codes})' if codes else ''}>"

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON. It leaves the timeline out."""
        fields = {name: value for name, value in vars(self).items() if name != "timeline"}
        shapes = {name: list(fields[name]) for name in ("grid", "block", "cluster")}
        findings = [finding.to_dict() for finding in self.findings]
        return {
            "version": FORMAT_VERSION,
            "verdict": self.verdict,
            **fields,
            **shapes,
            "findings": findings,
        }

    def to_html(self) -> str:
        """One self-contained page. It has a timeline if the check recorded one."""
        from nvsync.checker.page import render_page

        return render_page(self)


def _as_dict(location: Location) -> dict[str, Any]:
    return {"file": location.file, "line": location.line, "column": location.column}


def _one_line(text: str) -> str:
    printable = "".join(char if char.isprintable() else " " for char in text[: 4 * _WIDTH])
    line = " ".join(printable.split())
    return line if len(line) <= _WIDTH else f"{line[: _WIDTH - 3]}..."
