"""Let tile ops depend on what threads have agreed on, by a vote, an all-reduce, or a shuffle within a lone warp.

    if lane == 0: work = atomic_add(...)            if lane == 0: work = atomic_add(...)
    work = shuffle(work, 0)                 =>      work = work_agreed = agreed(shuffle(work, 0))
    if work < total: copy ...                       if work_agreed < total: copy ...

`Uniformity` takes a variable to differ between threads if it ever does. So it gets a twin, which holds only the agreed
values, and which is read wherever the two are sure to be equal.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilec import ir
from tilec.analysis.thread_groups import ops_with_groups
from tilec.canonicalize.convergence import divergences


def with_agreements(body: ir.Block, threads: int, spans: Mapping[ir.Var, int]) -> ir.Block:
    """`spans` says how many neighbouring threads share each value. The body changes only if that helps a tile op."""
    agreed = {
        op: var
        for op, group in ops_with_groups(body, range(threads))
        for var in op.defined
        if isinstance(var, ir.Var) and var in spans and group.start // spans[var] == (group.stop - 1) // spans[var]
    }
    agreed = {op: var for op, var in agreed.items() if not (isinstance(op, ir.Intrinsic) and op.effects.agrees)}
    if not agreed or not (before := len(list(divergences(body)))):
        return body

    def announced(op: Any) -> Any:
        if op not in agreed:
            return op
        own = agreed[op].replace()
        return [
            ir.substitute(op, {agreed[op]: own}),
            ir.Intrinsic("tc::agreed", (own,), agreed[op], location=op.location),
        ]

    changed, values = ir.rewrite_ops(body, announced), set(agreed.values())
    setters = [op for op in ir.find(changed, ir.Store) if not values.isdisjoint(ir.find(op.value, ir.Var))]
    for variable in dict.fromkeys(op.target.buffer for op in setters):
        if variable.scope is ir.Scope.LOCAL and variable.size == 1:
            changed, _ = _Twin(variable, values).block(changed, False)
    return changed if len(list(divergences(changed))) < before else body


class _Twin:
    def __init__(self, variable: ir.Buffer, agreed: set[ir.Var]) -> None:
        self.variable, self.agreed = variable, agreed
        self.twin = variable.replace(name=variable.name and f"{variable.name}_agreed")

    def block(self, block: ir.Block, is_equal: bool) -> tuple[ir.Block, bool]:
        """From whether the two are equal before it, the new block and whether they are after."""
        ops: list[ir.Op] = []
        for op in block:
            if isinstance(op, ir.For | ir.While):
                is_equal = is_equal and self.block(op.body, True)[1]
            is_set = any(access.writes and access.buffer is self.variable for access in op.accesses())
            if isinstance(op, ir.Alloc) and op.buffer is self.variable:
                ops += [op, op.replace(buffer=self.twin)]
            elif op.blocks and not op.collective:
                arms = [self.block(inner, is_equal) for inner in op.blocks]
                bare = self._reading(op.map_blocks(lambda _: ()), is_equal)
                ops.append(bare.replace(**dict(zip(op.marked(ir.Marker.BODY), (arm for arm, _ in arms), strict=True))))
                is_equal = all(after for _, after in arms) and (is_equal or isinstance(op, ir.If))
            elif is_set and isinstance(op, ir.Store) and not self.agreed.isdisjoint(ir.find(op.value, ir.Var)):
                twin = ir.substitute(op.target, {self.variable: self.twin})
                ops += [self._reading(op, is_equal).replace(target=twin), op.replace(value=twin.load())]
                is_equal = True
            else:
                ops.append(self._reading(op, is_equal and not is_set))
                is_equal = is_equal and not is_set
        return tuple(ops), is_equal

    def _reading(self, op: ir.OpT, is_equal: bool) -> ir.OpT:
        return ir.substitute(op, {self.variable: self.twin}) if is_equal else op
