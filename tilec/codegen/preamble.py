"""What comes before the statements: a comment that states its schedule and its assumptions, and its named constants."""

from __future__ import annotations

import os
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tilec import ir
from tilec.codegen.names import Names
from tilec.codegen.statements import LONGEST_LINE, comment
from tilec.targets.target import Target


def notes(program: ir.Program, kernel: ir.Kernel, target: Target, tiling: str) -> Iterator[str]:
    origin = f" from {os.path.basename(program.location.file)}" if program.location else ""
    yield f"{program.name}{origin}, compiled by tilec for {target.arch}."
    yield from program.doc.strip().splitlines()[:1]
    schedule = ({"tiling": tiling} if tiling else {}) | _schedule(kernel)
    yield from _section(f"Schedule, for blocks of {kernel.threads} threads", schedule)
    assumed = _assumptions(kernel)
    yield from _section("Assumptions, which the launcher checks" if assumed else "It serves any arrays.", assumed)


def constants(found: Sequence[ir.Named], names: Names) -> list[str]:
    lines = []
    for key, constant in {constant.key: constant for constant in found}.items():
        name = names.declare(key, "k" + "".join(word[:1].upper() + word[1:] for word in constant.name.split("_")))
        note = f"  {comment(constant.note)}" if constant.note else ""
        value = hex(constant.value) if constant.dtype.kind == "uint" else constant.value  # a mask
        lines.append(f"constexpr {constant.dtype.cuda} {name} = {value};{note}")
    return lines


def _section(title: str, rows: Mapping[str, str]) -> Iterator[str]:
    yield from ("", title)
    for label, text in rows.items():
        yield from textwrap.wrap(f"  {label}: {text}", LONGEST_LINE - 3, subsequent_indent=" " * 6)


def _schedule(kernel: ir.Kernel) -> dict[str, str]:
    rows = {"plan": [str(kernel.schedule)], "roles": [], "loads": [], "GEMMs": [], "stores": []}
    for op in ir.ops_in(kernel.body):
        match op:
            case ir.Role(name, first, count) if name:
                rows["roles"].append(f"{name}, threads {first} to {first + count - 1}")
            case ir.Fetch():
                multicast = ", multicast" * op.pipeline.is_multicast
                rows["loads"].append(f"{op.src.buffer.name} by {op.engine}{multicast}")
            case ir.Gemm(plan=ir.GemmPlan(instruction) as plan):
                shape = "" if instruction.is_scalar else f" m{instruction.rows}n{plan.width}k{plan.step}"
                rows["GEMMs"].append(f"{instruction.name}{shape} on {plan.dtype}")
            case ir.PingPongWait():
                rows["roles"].append("warpgroups ping-pong")
            case ir.TmaStore():
                rows["stores"].append(f"{op.dst.buffer.name} by TMA")
            case ir.StagedStore():
                rows["stores"].append(f"{op.dst.buffer.name} through shared memory")
    return {label: "; ".join(dict.fromkeys(phrases)) for label, phrases in rows.items() if phrases}


def _assumptions(kernel: ir.Kernel) -> dict[str, str]:
    """Arrays of which the same is assumed share a row."""
    buffers = dict.fromkeys(access.buffer for access in ir.accesses_in(kernel.body))
    arrays = [buffer for buffer in buffers if buffer.scope is ir.Scope.GLOBAL and not buffer.absolute]
    groups: dict[int, list[str]] = defaultdict(list)
    for array in arrays:
        groups[array.alias_group].append(array.name)
    rows: dict[str, list[str]] = defaultdict(list)
    for array in arrays if kernel.requires else ():
        facts = [f"aligned to {array.alignment} bytes"] * bool(array.alignment)
        units = [str(axis) for axis, stride in enumerate(array.strides) if ir.constant_of(stride) == 1]
        facts += [f"unit stride along axis {axis}" for axis in units[-1:]]
        facts += ["32-bit offsets"] * any(stride.dtype is ir.i32 for stride in array.strides)
        group = groups[array.alias_group]
        facts.append(f"may overlap among {', '.join(group)}" if len(group) > 1 else "no overlap but between reads")
        rows[", ".join(facts)].append(array.name)
    return {", ".join(names): text for text, names in rows.items()}
