"""Which values may differ between the threads of a group.

Variation starts at the thread index and at the results of atomics and impure intrinsics. It spreads to whatever is
computed from those, and to the local buffers that are stored to under a condition that varies, or by only part
of a group.
"""

from __future__ import annotations

import sys
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.thread_groups import ThreadGroup, hull, ops_with_groups, overlap
from tilec.targets.target import WARP


class Uniformity:
    def __init__(self, body: ir.Block) -> None:
        self.varying: set[ir.Leaf] = {ir.THREAD, *_set_by_part_of_a_group(body)}
        known = 0
        while len(self.varying) > known:
            known = len(self.varying)
            self._spread(body, divergent=False)

    def varies(self, tree: Any) -> bool:
        return not self.varying.isdisjoint(ir.find(tree, ir.Leaf))

    def _spread(self, block: ir.Block, divergent: bool) -> None:
        for op in block:
            is_source = not op.effects.pure if isinstance(op, ir.Intrinsic) else isinstance(op, ir.Atomic | ir.Parallel)
            is_source = not op.effects.is_uniform if isinstance(op, ir.Foreign) else is_source
            varies = is_source or not self.varying.isdisjoint(op.uses)
            varies = varies and not (isinstance(op, ir.Intrinsic) and op.effects.agrees)
            if varies and isinstance(op, ir.Atomic | ir.Intrinsic | ir.Parallel | ir.Let | ir.For):
                self.varying.update(op.defined)
            if varies or divergent:
                written = (access.buffer for access in op.own_accesses() if access.writes)
                self.varying.update(buffer for buffer in written if buffer.scope is ir.Scope.LOCAL)
            for inner in op.blocks:
                self._spread(inner, divergent or varies)


class WarpUniformity(Uniformity):
    """Within a warp, or a run of another `width`: `(block * 128 + thread) // 32` does not vary. It knows no roles."""

    def __init__(self, body: ir.Block, threads: int, width: int = WARP) -> None:
        self._facts, self._warp, self._width = Facts(), ir.Var("warp"), width
        self._facts.learn(body)
        self._facts.ranges |= {ir.THREAD: (0, width - 1), self._warp: (0, (threads - 1) // width)}
        super().__init__(self._by_lane(body))

    def varies(self, tree: Any) -> bool:
        return super().varies(self._by_lane(tree))

    def _by_lane(self, tree: Any) -> Any:
        """Each index or comparison from which the lane drops out gives way to one that shows what it depends on."""

        def without_lane(node: Any) -> Any:
            match node:
                case ir.Call("lt" | "ge", (low, high)) | ir.Call("gt" | "le", (high, low)) if low.dtype.kind == "int":
                    warps = without_lane((low - high) // self._width)  # its sign is that of the difference
                    return node if ir.THREAD in ir.find(self._facts.expand(warps), ir.Var) else warps < 0
            if not isinstance(node, ir.Call) or not node.dtype.is_integer:
                return node
            index = ir.substitute(self._facts.expand(node), {ir.THREAD: self._warp * self._width + ir.THREAD})
            return node if ir.THREAD in ir.find(index := self._facts.simplify(index), ir.Var) else index

        return ir.rewrite(tree, without_lane)


def _set_by_part_of_a_group(body: ir.Block) -> list[ir.Leaf]:
    """The local buffers that a group reads, after only some of its threads, in a role, may have written them."""
    if not ir.find(body, ir.Role):
        return []
    readers: dict[ir.Leaf, set[ThreadGroup]] = {}
    writers: dict[ir.Leaf, set[ThreadGroup]] = {}
    for op, group in ops_with_groups(body, range(sys.maxsize)):
        for access in op.own_accesses():
            if access.buffer.scope is ir.Scope.LOCAL:
                (writers if access.writes else readers).setdefault(access.buffer, set()).add(group)

    def is_part(part: ThreadGroup, group: ThreadGroup) -> bool:
        return overlap(group, part) and hull(group, part) != part

    return [
        buffer
        for buffer, groups in readers.items()
        if any(is_part(part, group) for group in groups for part in writers.get(buffer, ()))
    ]
