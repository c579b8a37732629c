"""What the passes made of a kernel, as the manifest records it for `tilec report`. A launch needs none of it."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tilec import ir
from tilec.diagnostics import Location
from tilec.passes.sync.allocation import find_lives
from tilec.pipeline import PASS_NAMES
from tilec.tiling.choose import DESCRIBED, Ranking, Request
from tilec.tiling.search import Candidate

Note = tuple[Location | None, str]
Stages = Mapping[str, ir.Kernel]  # the kernel after each pass
LONGEST_QUOTE = 100


def explain(launch: dict[str, Any], stages: Stages) -> dict[str, Any]:
    """The launch's entry, with its schedule, its timeline of shared memory, its instructions and its remarks."""
    lowered = stages[PASS_NAMES[-1]]
    planned = ir.find(stages["choose_gemm_instructions"].body, ir.Gemm)  # those of plain arithmetic soon become loops
    scalar = [(gemm.location, _gemm(gemm)) for gemm in planned if gemm.planned.instruction.is_scalar]
    return launch | {
        "schedule": str(lowered.schedule),
        "shared_memory": launch["shared_memory"] | _over_time(stages["allocate_shared_memory"]),
        "instructions": _by_line([*_instructions(stages[PASS_NAMES[-2]], lowered), *scalar]),
        "remarks": _by_line((remark.location, remark.text.replace("``", "a temporary")) for remark in lowered.remarks),
    }


def explain_tiling(kernel: ir.Kernel, ranking: Ranking | None, request: Request) -> dict[str, Any]:
    """A launch's `tiling`. One that a tiling adds has no ranking: its time counts in that of the launch it serves."""
    text = str(kernel.annotations.get(DESCRIBED, ""))
    if ranking is None:
        return {"retiled": True, "text": ", ".join(filter(None, ["a launch that the tiling adds", text]))}
    entry = {"retiled": bool(text), "text": text or "as written"}
    if request.mode != "written" and (reason := ranking.obstacle or ranking.reason):
        entry["reason"] = reason
    if ranking.candidates:
        entry |= _predicted(ranking.candidates[0]) | {"sizes": dict(request.sizes)}
    if len(ranking.candidates) > 1:
        entry["runner_up"] = {"text": ranking.descriptions[1], **_predicted(ranking.candidates[1])}
    return entry


def _predicted(candidate: Candidate) -> dict[str, Any]:
    if not math.isfinite(candidate.seconds):
        return {}
    return {"microseconds": float(f"{candidate.seconds * 1e6:.3g}"), "limit": candidate.prediction.limit}


def _entry(location: Location | None, text: str) -> dict[str, Any]:
    file, line = (os.path.basename(location.file), location.line) if location else ("", 0)
    return {"file": file, "line": line, "text": text}


def _by_line(notes: Iterable[Note]) -> list[dict[str, Any]]:
    entries = {tuple(entry.values()): entry for entry in itertools.starmap(_entry, notes)}
    return sorted(entries.values(), key=lambda entry: (entry["file"], entry["line"]))


def _over_time(kernel: ir.Kernel) -> dict[str, Any]:
    """A new step starts wherever the source line or the set of live tiles changes."""
    body, lives, _ = find_lives(kernel)
    timeline: list[dict[str, Any]] = []
    lifetimes: dict[ir.Buffer, list[int]] = {}
    previous = None
    for position, location in _moments(body, itertools.count()):
        live = [life.buffer for life in lives if life.group is None or life.first <= position <= life.last]
        step = _entry(location, location.text.strip()[:LONGEST_QUOTE])
        if (step, live) != previous:
            timeline.append(step)
            previous = step, live
        for tile in live:
            lifetimes.setdefault(tile, [len(timeline) - 1, 0])[1] = len(timeline) - 1

    depths = {view.buffer: op.pipeline.depth for op in ir.find(kernel.body, ir.Open) for view in op.tiles}
    buffers = [
        {
            "name": tile.name,
            "line": tile.location.line if tile.location else 0,
            "offset": tile.offset,
            "bytes": tile.bytes,
            "dtype": tile.dtype.name,
            "shape": list(tile.shape[tile in depths :]),
            "stages": depths.get(tile, 1),
            "lifetime": lifetimes.get(tile, [0, 0]),
        }
        for tile in (life.buffer for life in lives)
    ]
    return {"buffers": buffers, "timeline": timeline}


def _moments(block: ir.Block, clock: Iterator[int]) -> Iterator[tuple[int, Location]]:
    """The ops that access shared memory, at their positions as the allocator counts them."""
    for op in block:
        position = next(clock)
        is_shared = any(access.buffer.scope is ir.Scope.SHARED for access in op.own_accesses())
        if is_shared and op.location and not isinstance(op, ir.Open):
            yield position, op.location
        for inner in op.blocks:
            yield from _moments(inner, clock)
        next(clock)


def _instructions(kernel: ir.Kernel, lowered: ir.Kernel) -> Iterator[Note]:
    for op in ir.ops_in(kernel.body):
        match op:
            case ir.Role():
                registers = f" with {op.registers} registers each" if op.registers else ""
                yield op.location, f"a {op.name} role of {op.count} threads{registers}"
            case ir.Gemm():
                yield op.location, _gemm(op)
            case ir.Fetch():
                stages = f" into {op.pipeline.depth} stages" * (op.pipeline.depth > 1)
                multicast = ", for two blocks at once" * (op.common != ir.FALSE)
                yield op.location, f"{op.engine} loads `{op.src.buffer.name}`{stages}{multicast}"
            case ir.StagedStore():
                verb = "adds to" if op.adds else "stores"
                yield (
                    op.location,
                    f"{'TMA' if op.by_tma else 'each warp'} {verb} `{op.dst.buffer.name}`, through `{op.staging.name}`",
                )
            case ir.Barrier() if op.location:
                yield op.location, "a barrier"
    if kernel.is_dependent_launch:
        yield None, "set-up while the kernel before it finishes, where the launcher allows that"
    for call in ir.find(lowered.body, ir.Intrinsic):
        for access in call.pointed_at if call.effects.vector else ():
            if access.buffer.scope is ir.Scope.GLOBAL and access.buffer.name:
                verb = {ir.Mode.READ: "loads of", ir.Mode.WRITE: "stores of"}.get(access.mode, "atomic sums in")
                size = access.buffer.dtype.bytes_of(call.template[0])
                yield call.location, f"{size}-byte {verb} `{access.buffer.name}`"
        if call.effects.shuffles:
            yield call.location, "warp shuffles"


def _gemm(gemm: ir.Gemm) -> str:
    plan = gemm.planned
    if plan.instruction.is_scalar:
        return f"fma in {plan.dtype}, on {plan.part[0]}x{plan.part[1]} results in each thread"
    width, workers = plan.width, "warpgroup" if plan.instruction.is_async else "warp"
    name = f"{plan.instruction.name} m{plan.slab}n{width}k{plan.step} {'tf32' if plan.dtype is ir.f32 else plan.dtype}"
    from_registers = plan.instruction.is_async and gemm.a.buffer.scope is not ir.Scope.SHARED
    details = [f"{plan.rows}x{plan.columns} {workers}s", *["fed from registers"] * from_registers]
    return ", ".join([name, *details, *["asynchronous"] * plan.asynchronous])
