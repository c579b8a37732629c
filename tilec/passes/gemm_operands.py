"""Put each product's operands where its instruction needs them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tilec.ir import (
    AXES,
    FALSE,
    TRUE,
    Block,
    Buffer,
    Builder,
    Copy,
    For,
    Gemm,
    Kernel,
    Leaf,
    Load,
    Op,
    Scope,
    View,
    defined_in,
    find,
    rewrite,
    substitute,
)
from tilec.ir.boxes import box_of, is_whole
from tilec.ir.facts import Facts
from tilec.ir.schedule import Role
from tilec.ir.teams import is_arranged_by_hand
from tilec.passes.gemm_plans import STEP_BYTES, GemmPlan
from tilec.passes.placement import move_to_shared
from tilec.passes.target import Target

WIDEST_SWIZZLE = 128


def place_gemm_operands(kernel: Kernel, target: Target) -> Kernel:
    """Operands go to swizzled shared tiles, and sums to a fragment of the instruction's type, for as long as possible.

    for k in range(n)                       copy c -> c_sum: fragment float32
      copy x[...] -> a: fragment            for k in range(n)
      gemm a, b, c: shared float16    =>      copy x[...] -> a: shared, swizzle 128
                                              gemm a, b, c_sum
                                            copy c_sum -> c
    """
    if not find(kernel.body, Gemm):
        return kernel
    facts = Facts(kernel)
    body = move_to_shared(kernel.body, _fragments_to_move(kernel.body, facts))
    body = rewrite(body, lambda op: _with_usable_operands(op, facts) if isinstance(op, Gemm) else op)
    body = _with_usable_accumulators(body, facts)

    swizzles: dict[Buffer, int] = {}
    for gemm in find(body, Gemm):
        for operand in tensor_operands(gemm) if gemm.plan.instruction != "fma" else ():
            if operand.view.buffer.scope is Scope.SHARED:
                buffer = operand.view.buffer
                swizzles[buffer] = min(operand.swizzle(facts), swizzles.get(buffer, WIDEST_SWIZZLE))
    return kernel.with_body(substitute(body, {tile: tile.replace(swizzle=span) for tile, span in swizzles.items()}))


@dataclass(frozen=True)
class Operand:
    """An operand of a tensor-core product, seen as (rows of A or columns of B) x K."""

    view: View
    plan: GemmPlan
    unit: int  # of its first axis: one instruction starts at a multiple of it

    def is_transposed(self, facts: Facts) -> bool:
        """Whether neighbours in memory are neighbours along M or N, and not along K."""
        box = box_of(self.view, facts)
        return box is not None and box.axes[0] == len(box.origin) - 1

    def swizzle(self, facts: Facts) -> int:
        """The widest swizzle under which the instruction can read this view in place; 0 if there is none."""
        buffer, box = self.view.buffer, box_of(self.view, facts)
        if buffer.scope is not Scope.SHARED or buffer.dtype is not self.plan.dtype or box is None:
            return 0
        rank, size = len(buffer.shape), buffer.dtype.size
        if set(box.axes) != {rank - 2, rank - 1} or buffer.shape[-2] % 8 or not facts.is_multiple(box.origin[-2], 8):
            return 0
        span = math.gcd(WIDEST_SWIZZLE, buffer.shape[-1] * size)
        start = facts.divisor(box.origin[-1]) * size
        if self.is_transposed(facts):
            if size != 2:
                return 0
            if self.plan.instruction == "wgmma":
                span = math.gcd(span, start, self.unit * size)
        return span if span >= STEP_BYTES and start % STEP_BYTES == 0 else 0


def tensor_operands(gemm: Gemm) -> tuple[Operand, Operand]:
    plan: GemmPlan = gemm.plan
    return Operand(gemm.a, plan, plan.slab), Operand(gemm.b.T, plan, plan.width if plan.instruction == "wgmma" else 8)


def _suits_registers(gemm: Gemm, facts: Facts) -> bool:
    a, plan = gemm.a, gemm.plan
    is_plain = a.buffer.scope is Scope.FRAGMENT and a.buffer.shape == a.shape and is_whole(a, facts)
    return is_plain and plan.instruction != "fma" and a.dtype is plan.dtype and a.dtype.size == 2


def _fragments_to_move(body: Block, facts: Facts) -> list[Buffer]:
    """The operands that are best kept in shared memory throughout. One that was computed in registers may stay."""
    gemms = find(body, Gemm)
    loaded = {copy.dst.buffer for copy in find(body, Copy) if copy.src.buffer.scope is Scope.GLOBAL}
    operands = [gemm.b.buffer for gemm in gemms]
    operands += [gemm.a.buffer for gemm in gemms if gemm.a.buffer in loaded or not _suits_registers(gemm, facts)]
    sums = {gemm.c.buffer for gemm in gemms}
    return [buffer for buffer in operands if buffer.scope is Scope.FRAGMENT and buffer not in sums]


def _with_usable_operands(gemm: Gemm, facts: Facts) -> list[Op]:
    build = Builder(gemm.location)

    def copied(view: View) -> View:
        dtype = view.dtype if gemm.plan.instruction == "fma" else gemm.plan.dtype
        tile = build.alloc(f"{view.buffer.name}_operand", dtype, view.shape, Scope.SHARED).whole()
        build.copy(view, tile)
        return tile

    if gemm.plan.instruction == "fma":
        a, b = (view if view.buffer.scope is Scope.SHARED else copied(view) for view in (gemm.a, gemm.b))
    else:
        left, right = tensor_operands(gemm)
        stays = _suits_registers(gemm, facts) and gemm.a.buffer is not gemm.c.buffer
        a = gemm.a if stays or left.swizzle(facts) else copied(gemm.a)
        b = gemm.b if right.swizzle(facts) else copied(gemm.b.T).T
    build.emit(gemm.replace(a=a, b=b))
    return list(build.finish())


def _is_usable_accumulator(gemm: Gemm, facts: Facts) -> bool:
    c = gemm.c
    is_plain = c.buffer.scope is Scope.FRAGMENT and c.buffer.shape == c.shape and is_whole(c, facts)
    return is_plain and c.dtype is gemm.plan.accumulator_dtype


def _with_usable_accumulators(block: Block, facts: Facts) -> Block:
    """Give a product a stand-in for its result, around the outermost loop in which nothing else touches that."""
    build = Builder()
    for op in block:
        stand_ins: dict[View, View] = {}
        for gemm in find(op, Gemm) if isinstance(op, Gemm | For) else ():
            if gemm.c not in stand_ins and not _is_usable_accumulator(gemm, facts) and _only_sums(op, gemm.c):
                build.location = gemm.location
                name, dtype = f"{gemm.c.buffer.name}_sum", gemm.plan.accumulator_dtype
                stand_ins[gemm.c] = build.alloc(name, dtype, gemm.c.shape, Scope.FRAGMENT).whole()
                if op is not gemm or gemm.accumulate != FALSE:
                    build.copy(gemm.c, stand_ins[gemm.c], partly_written=gemm.accumulate != TRUE)

        def redirect(node: Any, stand_ins: dict[View, View] = stand_ins) -> Any:
            return node.replace(c=stand_ins[node.c]) if isinstance(node, Gemm) and node.c in stand_ins else node

        changed = rewrite(op, redirect) if stand_ins else op
        build.blocks[-1].append(changed.map_blocks(lambda inner: _with_usable_accumulators(inner, facts)))
        for result, stand_in in stand_ins.items():
            build.copy(stand_in, result)
    return build.finish()


def _only_sums(op: Op, result: View) -> bool:
    """Whether `op` is a product, or a loop in which only products into this same view touch its buffer."""
    if isinstance(op, Gemm):
        return True
    if find(op, Role) or (result.buffer.scope is Scope.SHARED and is_arranged_by_hand(op)):
        return False
    inner = defined_in((op,))
    if inner.intersection(find(result, Leaf)) - set(AXES) or find(result, Load) or result.buffer.scope is Scope.GLOBAL:
        return False
    sums = [gemm for gemm in find(op, Gemm) if gemm.c == result]
    same_type = len({gemm.plan.accumulator_dtype for gemm in sums}) == 1
    return same_type and sum(access.buffer is result.buffer for access in op.accesses()) == len(sums)
