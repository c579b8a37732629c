"""Skip a mask on the passes of a loop where it lets everything through."""

from __future__ import annotations

from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.targets.target import Target

SMALLEST_MASK = 1024  # elements; on fewer, the test costs as much as it saves
OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


def skip_idle_masks(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A comparison that is linear in the axes holds everywhere if it holds in the worst corner.

                                                     if not k * 64 + 63 <= row
    parallel i, j in 64x64                     =>      parallel i, j in 64x64
      s[i, j] = select(k * 64 + j <= row + i,            s[i, j] = select(...)
                       s[i, j], -inf)
    """
    facts = Facts(kernel)

    def version(op: Any) -> Any:
        return _versioned(op, facts) if isinstance(op, ir.Parallel) else op

    def visit(op: Any) -> Any:
        is_pipeline = isinstance(op, ir.For) and any(inner.collective and not inner.blocks for inner in op.body)
        return op.replace(body=tuple(map(version, op.body))) if is_pipeline else op

    return kernel.with_body(ir.rewrite(kernel.body, visit))


def _versioned(loop: ir.Parallel, facts: Facts) -> ir.Op:
    inner = ir.defined_in(loop.body)
    tests: list[ir.Expr] = []

    def unmasked(node: Any) -> Any:
        if not (isinstance(node, ir.Call) and node.name == "select"):
            return [] if isinstance(node, ir.Store) and node.value == ir.Load(node.target) else node
        condition, *choices = node.args
        masks = [_is_mask_value(choice) for choice in choices]
        if masks.count(True) == 1 and (test := _everywhere(facts.expand(condition), masks[1], loop, inner)) is not None:
            tests.append(facts.simplify(test))
            return choices[masks[1] is False]
        return node

    if loop.layout is not None or len(loop.shape) < 2 or loop.shape[-1] * loop.shape[-2] < SMALLEST_MASK:
        return loop
    plain: ir.Block = ir.rewrite(loop.body, unmasked)
    if not tests:
        return loop
    simple = ir.clone((loop.replace(body=plain),)) if plain else ()
    return ir.If(ir.call("not", ir.all_of(tests)), (loop,), simple, location=loop.location)


def _is_mask_value(value: ir.Expr) -> bool:
    """Masks put in minus infinity or some very negative number, which a softmax then ignores."""
    known = getattr(value, "value", None)
    return isinstance(known, float) and known <= -1e4


def _everywhere(condition: ir.Expr, wanted: bool, loop: ir.Parallel, inner: set[ir.Leaf]) -> ir.Expr | None:
    """A test, the same in all threads, that passes only if the condition has the wanted value in every iteration."""
    match condition:
        case ir.Call("not", (operand,)):
            return _everywhere(operand, not wanted, loop, inner)
        case ir.Call("and" | "or" as name, args) if (name == "and") == wanted:
            tests = [_everywhere(arg, wanted, loop, inner) for arg in args]
            return (
                None if any(test is None for test in tests) else ir.all_of(test for test in tests if test is not None)
            )
        case ir.Call(name, (left, right)) if name in OPPOSITES and left.dtype is ir.i32:
            name = name if wanted else OPPOSITES[name]
            sides, fits = [Linear.of(left), Linear.of(right)], []
            if any(ir.is_wrap(term) for side in sides for term in side.terms):  # linear only where it doesn't overflow
                sides = [_exact(side) for side in sides]
                fits = [_corner(side, loop, highest=False) >= ir.i32.limits[0] for side in sides]
                fits += [_corner(side, loop, highest=True) <= ir.i32.limits[1] for side in sides]
            test = ir.all_of([*fits, ir.call(name, _corner(sides[0] - sides[1], loop, name in ("lt", "le")), 0)])
            leaves = ir.find(test, ir.Leaf)
            is_uniform = inner.isdisjoint(leaves) and set(loop.axes).isdisjoint(leaves) and not ir.find(test, ir.Load)
            return test if is_uniform else None
    return None


def _corner(line: Linear, loop: ir.Parallel, highest: bool) -> ir.Expr:
    """Its highest or lowest value over the loop's axes."""
    for axis, extent in zip(loop.axes, loop.shape, strict=True):
        scale = line.terms.get(term := ir.cast(axis, line.dtype), 0)
        line = line - Linear.of(term) * scale + scale * (extent - 1) * ((scale > 0) == highest)
    return line.expr()


def _exact(line: Linear) -> Linear:
    """The same sum in int64, with nothing wrapped."""
    total = Linear({}, line.offset, ir.i64)
    for term, scale in line.terms.items():
        total += (_exact(Linear.of(term.args[0])) if ir.is_wrap(term) else Linear.of(ir.cast(term, ir.i64))) * scale
    return total
