"""Keep the bits of a NaN through `neg` and `abs`, wherever they can be seen.

A GPU folds both into the next arithmetic instruction for nothing, but by themselves they are additions, which replace
every NaN by one. So those whose results leave the thread unchanged become operations on the sign bit.

    let t = -x[i];  y[i] = t;  z[i] = abs(t) * 2.0      =>      let t = flip_sign(x[i]);  y[i] = t;  z[i] = abs(t) * 2.0
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tilec import ir

ON_BITS = {"neg": "flip_sign", "abs": "clear_sign"}
KEEP_BITS = (*ON_BITS, "select", "copysign")
READ_BITS = ("bitcast", "copysign")


def with_exact_signs(body: ir.Block) -> ir.Block:
    if not any(node.name in ON_BITS and node.dtype.is_float for node in ir.find(body, ir.Call)):
        return body
    seen = _seen(body)

    def exact(node: Any) -> Any:
        if isinstance(node, ir.Call) and node.name in READ_BITS:
            return node.replace(args=tuple(map(_on_bits, node.args)))
        if isinstance(node, ir.Let | ir.Store):
            return node.replace(value=_on_bits(node.value)) if _holder(node) in seen else node
        if isinstance(node, ir.Op) and not node.blocks:
            return node.replace(**{name: _on_bits(part) for name, part in node.parts().items()})
        return node

    return ir.rewrite(body, exact)


def _seen(body: ir.Block) -> set[ir.Leaf]:
    """The variables and buffers whose bits may get out of the thread, or be read as bits."""
    sources: dict[ir.Leaf, list[ir.Leaf]] = defaultdict(list)
    pending = [leaf for node in ir.find(body, ir.Call) if node.name in READ_BITS for leaf in _passed_on(node.args)]
    for op in ir.ops_in(body):
        if isinstance(op, ir.Let | ir.Store):
            sources[_holder(op)] += _passed_on(op.value)
            pending += (
                [op.target.buffer] if isinstance(op, ir.Store) and op.target.buffer.scope is not ir.Scope.LOCAL else []
            )
        elif not op.blocks:
            pending += _passed_on(op.operands)
    seen: set[ir.Leaf] = set()
    while pending:
        seen.add(leaf := pending.pop())
        pending += sources.pop(leaf, [])
    return seen


def _holder(op: ir.Let | ir.Store) -> ir.Leaf:
    return op.var if isinstance(op, ir.Let) else op.target.buffer


def _passed_on(part: Any) -> Iterator[ir.Leaf]:
    """Where the bits of a value may have come from."""
    if isinstance(part, tuple) or (isinstance(part, ir.Call) and part.name in KEEP_BITS):
        for item in part if isinstance(part, tuple) else part.args:
            yield from _passed_on(item)
    elif isinstance(part, ir.Var | ir.Buffer):
        yield part
    elif isinstance(part, ir.Load | ir.Address):
        yield (part.source if isinstance(part, ir.Load) else part.element).buffer


def _on_bits(part: Any) -> Any:
    if isinstance(part, tuple):
        return tuple(map(_on_bits, part))
    if not (isinstance(part, ir.Call) and part.name in KEEP_BITS and part.dtype.is_float):
        return part
    if part.name in ON_BITS and _is_computed(part.args[0]):
        return part
    return part.replace(name=ON_BITS.get(part.name, part.name), args=_on_bits(part.args))


def _is_computed(value: ir.Expr) -> bool:
    """Arithmetic makes NaNs of its own, whose bits nothing promises."""
    return isinstance(value, ir.Call) and value.name not in (*KEEP_BITS, *ON_BITS.values(), "bitcast")
