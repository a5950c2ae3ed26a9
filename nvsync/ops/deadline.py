"""The watchdog on the device: whether it is on, and the PTX that reports an expired wait."""

from __future__ import annotations

import os
from dataclasses import replace
from numbers import Real

from llvmlite import ir

from nvsync.errors import BuilderError
from nvsync.ops import watchdog_record as layout
from nvsync.ops.emit import available
from nvsync.ops.lines import user_location
from nvsync.ops.operands import ADDRESS_SPACES, I8, I64, describe
from nvsync.ops.settings import settings_of
from nvsync.target import needs

ENVIRONMENT_VARIABLE = "NVSYNC_WATCHDOG"
_KEY = "watchdog"
_SHORTEST, _LONGEST = 0.001, 86_400
_SLEEPS, _NAP_NS = needs(70, 63), 100_000


def timeout_of(module: ir.Module) -> float | None:
    """The module's bound in seconds, or None. The first wait settles it."""
    state = settings_of(module).state
    if _KEY not in state:
        state[_KEY] = _from_environment()
    timeout: float | None = state[_KEY]
    return timeout


def set_timeout(module: ir.Module, timeout: float | None) -> None:
    seconds = None if timeout is None else _checked(timeout, "the watchdog's timeout")
    if settings_of(module).state.setdefault(_KEY, seconds) != seconds:
        raise BuilderError(
            "the module's watchdog is settled already, by an earlier call or by a wait",
            location=user_location(),
            cure="set it once, before the first builder that waits",
        )


def _from_environment() -> float | None:
    text = os.environ.get(ENVIRONMENT_VARIABLE, "").strip()
    try:
        seconds = float(text or 0)
    except ValueError:
        return _checked(text, ENVIRONMENT_VARIABLE)
    return _checked(seconds, ENVIRONMENT_VARIABLE) if seconds else None


def _checked(seconds: object, what: str) -> float:
    number = isinstance(seconds, Real) and not isinstance(seconds, bool)
    if not number or not _SHORTEST <= float(seconds) <= _LONGEST:  # type: ignore[arg-type]
        raise BuilderError(
            f"{what} must be from {_SHORTEST} to {_LONGEST} seconds, not {describe(seconds)}",
            location=user_location(),
        )
    return float(seconds)  # type: ignore[arg-type]


def start(timeout: float, register: str) -> str:
    """PTX that puts the deadline in a 64-bit register."""
    return f"mov.u64 {register}, %globaltimer; add.u64 {register}, {register}, {timeout * 1e9:.0f};"


def check(
    b: ir.IRBuilder,
    operands: list[ir.Value | int],
    *,
    deadline: str,
    in_time: str,
    name: str,
    awaited: str,
    values: dict[str, ir.Value | str | None],
) -> str:
    """PTX that goes to the label `in_time` before `deadline`, and otherwise reports and traps.

    It appends what it needs to the asm's `operands`. Each of `values` is an integer, or the name
    of a 32-bit register.
    """

    def operand(value: ir.Value) -> str:
        operands.append(value)
        return f"${len(operands) - 1}"

    given = {key: value for key, value in values.items() if value is not None}
    location = replace(user_location(), function=b.function.name)
    description = layout.describe_wait(location, name, awaited, timeout_of(b.module) or 0, [*given])
    wait, record = operand(_wait_global(b.module, description)), operand(_record_address(b.module))

    stores = []
    for word, special in enumerate(f"%{r}.{axis}" for r in ("ctaid", "tid") for axis in "xyz"):
        stores.append(f"mov.u32 wd_word, {special}; {_store(32, 4 + 4 * word, 'wd_word')}")
    for key, value in given.items():
        offset = layout.VALUES_OFFSET + 8 * layout.VALUES.index(key)
        if isinstance(value, str):
            stores.append(f"cvt.s64.s32 wd_wide, {value}; {_store(64, offset, 'wd_wide')}")
        else:
            stores.append(f"mov.u64 wd_wide, {operand(b.sext(value, I64))};")
            stores.append(_store(64, offset, "wd_wide"))
    lingers = f"{layout.REPORTER_LINGERS_NS}, {layout.BYSTANDER_LINGERS_NS}"
    nap = f"nanosleep.u32 {_NAP_NS}; " if available(b, _SLEEPS) else ""  # lets the reporter run
    text = f"""
        .reg .pred wd_go, wd_reports; .reg .b32 wd_word; .reg .b64 wd_now, wd_entry, wd_wide, wd_at;
        mov.u64 wd_now, %globaltimer; setp.lt.u64 wd_go, wd_now, {deadline}; @wd_go bra {in_time};
        ld.volatile.global.u64 wd_entry, [{record}]; setp.eq.u64 wd_go, wd_entry, 0; @wd_go trap;
        atom.global.exch.b32 wd_word, [{wait}], 1; setp.eq.u32 wd_reports, wd_word, 0;
        @wd_reports atom.global.add.u32 wd_word, [wd_entry+{layout.CLAIMED_OFFSET}], 1;
        setp.lt.and.u32 wd_reports, wd_word, {layout.ENTRIES}, wd_reports;
        @!wd_reports bra wd_reported;
        mad.wide.u32 wd_entry, wd_word, {layout.ENTRY_BYTES}, wd_entry;
        {" ".join(stores)}
        mov.u64 wd_at, 0;
        wd_copy: .pragma "nounroll";
        add.u64 wd_wide, {wait}, wd_at; ld.volatile.global.u32 wd_word, [wd_wide];
        add.u64 wd_wide, wd_entry, wd_at;
        st.volatile.global.u32 [wd_wide+{layout.HEADER.size + layout.THREAD.size}], wd_word;
        add.u64 wd_at, wd_at, 4; setp.lt.u64 wd_go, wd_at, {len(description)}; @wd_go bra wd_copy;
        membar.sys; {_store(32, 0, "1")} membar.sys;
        wd_reported: selp.u64 wd_wide, {lingers}, wd_reports;
        add.u64 wd_wide, wd_wide, wd_now;
        wd_linger: {nap}mov.u64 wd_now, %globaltimer; setp.lt.u64 wd_go, wd_now, wd_wide;
        @wd_go bra wd_linger;
        trap;
    """
    return "\n\t".join(line.strip() for line in text.strip().splitlines())


def _store(bits: int, offset: int, source: str) -> str:
    return f"st.volatile.global.u{bits} [wd_entry+{layout.HEADER.size + offset}], {source};"


def _wait_global(module: ir.Module, description: bytes) -> ir.Value:
    """The wait's description. Its first word elects the one thread that reports it."""
    value = ir.Constant(ir.ArrayType(I8, len(description)), bytearray(description))
    return _global(module, f"{layout.SYMBOL}_site_{len(module.globals)}", value, "internal")


def _record_address(module: ir.Module) -> ir.Value:
    # The optimiser would fold an internal one to zero, and linked modules share a weak one.
    known = module.globals.get(layout.SYMBOL)
    return _global(module, layout.SYMBOL, I64(0), "weak") if known is None else known


def _global(module: ir.Module, name: str, value: ir.Constant, linkage: str) -> ir.Value:
    variable = ir.GlobalVariable(module, value.type, name, ADDRESS_SPACES["global"])
    variable.initializer, variable.linkage, variable.align = value, linkage, 8
    return variable
