"""Put each GEMM's operands where its instruction needs them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.analysis.boxes import box_of, is_whole
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import has_explicit_schedule
from tilec.passes.layout.placement import move_to_shared, why_shared
from tilec.targets.target import NARROWEST_SWIZZLE, WARP, WIDEST_SWIZZLE, Target

MOST_SLICES = 8


def place_gemm_operands(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """Operands go to swizzled shared tiles, and each result to an accumulator in registers for as long as possible.

    for k in range(n)                       copy c -> c_sum: fragment float32
      copy x[...] -> a: fragment            for k in range(n)
      gemm a, b, c: shared float16    =>      copy x[...] -> a: shared, swizzle 128
                                              gemm a, b, c_sum
                                            copy c_sum -> c
    """
    if not ir.find(kernel.body, ir.Gemm):
        return kernel
    facts = Facts(kernel)
    is_sliced = not kernel.schedule.whole_operands
    body = move_to_shared(kernel.body, _fragments_to_move(kernel.body, facts, is_sliced))
    at_risk = operands_at_risk(body)
    remarks = [why_shared(tile, "ptxas may let another GEMM's operand overwrite it", tile.location) for tile in at_risk]
    accumulators = {gemm.c.buffer for gemm in ir.find(body, ir.Gemm)}
    body = move_to_shared(body, [tile for tile in at_risk if tile not in accumulators])
    if is_sliced:
        body = _with_usable_accumulators(body, facts)  # or else a narrow result would be rounded after each slice
        body = ir.rewrite_ops(body, lambda op: _in_slices(op, facts, at_risk) if isinstance(op, ir.Gemm) else op)
    body = ir.rewrite(body, lambda op: _with_usable_operands(op, facts, at_risk) if isinstance(op, ir.Gemm) else op)
    body = _with_usable_accumulators(body, facts)

    swizzles: dict[ir.Buffer, int] = {}
    for gemm in ir.find(body, ir.Gemm):
        for operand in tensor_operands(gemm) if not gemm.planned.instruction.is_scalar else ():
            if operand.view.buffer.scope is ir.Scope.SHARED:
                buffer = operand.view.buffer
                swizzles[buffer] = min(operand.swizzle(facts), swizzles.get(buffer, WIDEST_SWIZZLE))
    swizzled = {tile: tile.replace(swizzle=span) for tile, span in swizzles.items()}
    return kernel.with_body(ir.substitute(body, swizzled), remarks)


def operands_at_risk(body: ir.Block) -> list[ir.Buffer]:
    """ptxas 12.8 and 13.0 give the left operands of equally wide wgmmas the same registers, and then fill those ahead
    of a loop in which one of the operands does not change. The other GEMM overwrites it, with no warning.
    """
    gemms = [op for op in ir.find(body, ir.Gemm) if op.planned.instruction.is_async]
    held = [gemm for gemm in gemms if gemm.a.buffer.scope is ir.Scope.FRAGMENT]
    at_risk = []
    for gemm in held:
        rivals = (other for other in held if other.planned.width == gemm.planned.width and other.a != gemm.a)
        if not all(_no_thread_runs_both(body, gemm, other) for other in rivals):
            loops = [op for op in ir.ops_in(body) if isinstance(op, ir.For | ir.While) and gemm in ir.find(op, ir.Gemm)]
            if gemm.a.buffer not in _renewed(loops[-1].body if loops else body):
                at_risk.append(gemm.a.buffer)
    return list(dict.fromkeys(at_risk))


def _no_thread_runs_both(block: ir.Block, first: ir.Gemm, second: ir.Gemm) -> bool:
    """Whether they stand in roles of different threads, or on either side of a branch that no loop repeats."""
    one, other = (next(op for op in block if gemm in ir.find(op, ir.Gemm)) for gemm in (first, second))
    if isinstance(one, ir.Role) and isinstance(other, ir.Role) and one is not other:
        return one.first + one.count <= other.first or other.first + other.count <= one.first
    if one is not other or not isinstance(one, ir.If | ir.Role):
        return False
    inner = next(inner for inner in one.blocks if first in ir.find(inner, ir.Gemm))
    return second not in ir.find(inner, ir.Gemm) or _no_thread_runs_both(inner, first, second)


def _renewed(block: ir.Block) -> set[ir.Buffer]:
    """The tiles that it computes from shared memory, as GEMMs do. No compiler moves that work out of a loop."""
    renewed = set[ir.Buffer]()
    for op in (op for op in ir.ops_in(block) if op.collective):
        read = {access.buffer for access in op.accesses() if access.reads}
        if any(tile in renewed or tile.scope is ir.Scope.SHARED for tile in read):
            renewed |= {access.buffer for access in op.accesses() if access.writes}
    return renewed


@dataclass(frozen=True)
class Operand:
    """An operand of a tensor-core GEMM, seen as (rows of A or columns of B) x K."""

    view: ir.View
    plan: ir.GemmPlan
    unit: int  # of its first axis: one instruction starts at a multiple of it

    def is_transposed(self, facts: Facts) -> bool:
        """Whether neighbours in memory are neighbours along M or N, and not along K."""
        box = box_of(self.view, facts)
        return box is not None and box.axes[0] == len(box.origin) - 1

    def swizzle(self, facts: Facts) -> int:
        """The widest swizzle under which the instruction can read this view in place; 0 if there is none."""
        buffer, box = self.view.buffer, box_of(self.view, facts)
        if buffer.scope is not ir.Scope.SHARED or buffer.dtype is not self.plan.dtype or buffer.is_pinned or not box:
            return 0
        rank, size = len(buffer.shape), buffer.dtype.size
        if set(box.axes) != {rank - 2, rank - 1} or buffer.shape[-2] % 8 or not facts.is_multiple(box.origin[-2], 8):
            return 0
        span = math.gcd(WIDEST_SWIZZLE, buffer.shape[-1] * size)
        start = facts.divisor(box.origin[-1]) * size
        if self.is_transposed(facts):
            if size != 2:
                return 0
            if self.plan.instruction.is_async:
                span = math.gcd(span, start, self.unit * size)
        return span if span >= NARROWEST_SWIZZLE and start % self.plan.instruction.step_bytes == 0 else 0


def tensor_operands(gemm: ir.Gemm) -> tuple[Operand, Operand]:
    plan = gemm.planned
    return Operand(gemm.a, plan, plan.slab), Operand(gemm.b.T, plan, plan.width)


def _suits_registers(gemm: ir.Gemm, facts: Facts) -> bool:
    a, plan = gemm.a, gemm.planned
    is_plain = a.buffer.scope is ir.Scope.FRAGMENT and a.buffer.shape == a.shape and is_whole(a, facts)
    return is_plain and not plan.instruction.is_scalar and a.dtype is plan.dtype and a.dtype.size == 2


def _fragments_to_move(body: ir.Block, facts: Facts, is_sliced: bool) -> list[ir.Buffer]:
    """The operands that are best kept in shared memory throughout. One that was computed in registers may stay."""
    gemms = ir.find(body, ir.Gemm)
    loaded = {copy.dst.buffer for copy in ir.find(body, ir.Copy) if copy.src.buffer.scope is ir.Scope.GLOBAL}
    operands = [gemm.b.buffer for gemm in gemms]
    operands += [gemm.a.buffer for gemm in gemms if gemm.a.buffer in loaded or not _suits_registers(gemm, facts)]
    operands *= not is_sliced
    accumulators = {gemm.c.buffer for gemm in gemms}
    return [buffer for buffer in operands if buffer.scope is ir.Scope.FRAGMENT and buffer not in accumulators]


def _in_slices(gemm: ir.Gemm, facts: Facts, at_risk: list[ir.Buffer]) -> list[ir.Op]:
    """Several GEMMs along K, if it would need a copy of an operand. The copies of the slices share their bytes."""
    (rows, depth), columns, plan = gemm.a.shape, gemm.b.shape[1], gemm.planned
    step = 1 if plan.instruction.is_scalar else plan.step
    count = math.gcd(depth // step, MOST_SLICES)
    if len(_with_usable_operands(gemm, facts, at_risk)) == 1 or gemm.c.buffer in (gemm.a.buffer, gemm.b.buffer):
        return [gemm]
    return [
        gemm.replace(
            a=gemm.a.window((0, start), (rows, depth // count)),
            b=gemm.b.window((start, 0), (depth // count, columns)),
            accumulate=ir.TRUE if start else gemm.accumulate,
        )
        for start in range(0, depth, depth // count)
    ]


def _with_usable_operands(gemm: ir.Gemm, facts: Facts, at_risk: list[ir.Buffer]) -> list[ir.Op]:
    build = ir.Builder(gemm.location)

    def copied(view: ir.View) -> ir.View:
        dtype = view.dtype if gemm.planned.instruction.is_scalar else gemm.planned.dtype
        tile = build.alloc(f"{view.buffer.name}_operand", dtype, view.shape, ir.Scope.SHARED).whole()
        build.copy(view, tile)
        return tile

    if gemm.planned.instruction.is_scalar:
        a = gemm.a if gemm.a.buffer.scope is ir.Scope.SHARED else copied(gemm.a)
        b = gemm.b if gemm.b.buffer.scope is ir.Scope.SHARED and not _is_worth_turning(gemm, facts) else copied(gemm.b)
    else:
        left, right = tensor_operands(gemm)
        stays = _suits_registers(gemm, facts) and gemm.a.buffer not in (gemm.c.buffer, *at_risk)
        a = gemm.a if stays or left.swizzle(facts) else copied(gemm.a)
        b = gemm.b if right.swizzle(facts) else copied(gemm.b.T).T
    build.emit(gemm.replace(a=a, b=b))
    return list(build.finish())


def _is_worth_turning(gemm: ir.Gemm, facts: Facts) -> bool:
    """A warp's threads take neighbouring columns of B, which share their banks if B's memory runs along K."""
    box = box_of(gemm.b, facts)
    return box is not None and box.axes[0] == len(box.origin) - 1 and min(gemm.c.shape) >= WARP


def _is_usable_accumulator(gemm: ir.Gemm, facts: Facts) -> bool:
    c = gemm.c
    is_plain = c.buffer.scope is ir.Scope.FRAGMENT and c.buffer.shape == c.shape and is_whole(c, facts)
    return is_plain and c.dtype is gemm.planned.accumulator_dtype


def _with_usable_accumulators(block: ir.Block, facts: Facts) -> ir.Block:
    """Give a GEMM a stand-in for its result, around the outermost loop in which nothing else accesses that."""
    build = ir.Builder()
    for op in block:
        stand_ins: dict[ir.View, ir.View] = {}
        for gemm in ir.find(op, ir.Gemm) if isinstance(op, ir.Gemm | ir.For) else ():
            if gemm.c not in stand_ins and not _is_usable_accumulator(gemm, facts) and _only_accumulates(op, gemm.c):
                build.location = gemm.location
                name, dtype = f"{gemm.c.buffer.name}_sum", gemm.planned.accumulator_dtype
                stand_ins[gemm.c] = build.alloc(name, dtype, gemm.c.shape, ir.Scope.FRAGMENT).whole()
                if op is not gemm or gemm.accumulate != ir.FALSE:
                    build.copy(gemm.c, stand_ins[gemm.c], partly_written=gemm.accumulate != ir.TRUE)

        def redirect(node: Any, stand_ins: dict[ir.View, ir.View] = stand_ins) -> Any:
            return node.replace(c=stand_ins[node.c]) if isinstance(node, ir.Gemm) and node.c in stand_ins else node

        changed = ir.rewrite(op, redirect) if stand_ins else op
        build.blocks[-1].append(changed.map_blocks(lambda inner: _with_usable_accumulators(inner, facts)))
        for result, stand_in in stand_ins.items():
            build.copy(stand_in, result)
    return build.finish()


def _only_accumulates(op: ir.Op, result: ir.View) -> bool:
    """Whether `op` is a GEMM, or a loop in which only GEMMs into this same view access its buffer."""
    if isinstance(op, ir.Gemm):
        return True
    if ir.find(op, ir.Role) or (result.buffer.scope is ir.Scope.SHARED and has_explicit_schedule(op)):
        return False
    inner = ir.defined_in((op,))
    moves = inner.intersection(ir.find(result, ir.Leaf)) - set(ir.AXES) or ir.find(result, ir.Load)
    if moves or result.buffer.scope is ir.Scope.GLOBAL:
        return False
    gemms = [gemm for gemm in ir.find(op, ir.Gemm) if gemm.c == result]
    same_type = len({gemm.planned.accumulator_dtype for gemm in gemms}) == 1
    return same_type and sum(access.buffer is result.buffer for access in op.accesses()) == len(gemms)
