"""What is known at a point of a kernel: where its counters end, and which guards have passed.

`Facts` bounds an integer by constants. Guards compare with sizes, so here a comparison is a *gap*, a sum that is at
most 0, and sizes cancel. In a loop `k < n // 64`, with `j < 64`:

    k * 64 + j < n      has the gap     k * 64 + j - n + 1   <=   n // 64 * 64 - 64 + j - n + 1   <=   j - 63   <=   0
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.ir.node import each

OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
WORDS = (ir.i32, ir.i64)
LONGEST_INLINED = 80  # nodes


def conjuncts(condition: ir.Expr) -> list[ir.Expr]:
    match condition:
        case ir.Call("and", args):
            return [part for arg in args for part in conjuncts(arg)]
        case ir.Call("not", (ir.Call("or", args),)):
            return [part for arg in args for part in conjuncts(negated(arg))]
        case ir.Call("not", (operand,)):
            return [condition] if (plain := negated(operand)) == condition else conjuncts(plain)
    return [] if condition == ir.TRUE else [condition]


def negated(condition: ir.Expr) -> ir.Expr:
    match condition:
        case ir.Call("not", (operand,)):
            return operand
        case ir.Call(name, args) if name in OPPOSITES and args[0].dtype.is_integer:
            return ir.call(OPPOSITES[name], *args)
    return ir.call("not", condition)


def gap_of(condition: ir.Expr) -> Linear | None:
    """If it orders two words, and reads no memory."""
    match condition:
        case ir.Call(name, (left, right)) if name in OPPOSITES and left.dtype in WORDS:
            low, high = (left, right) if name in ("lt", "le") else (right, left)
            gap = Linear.of(low) - Linear.of(high) + int(name in ("lt", "gt"))
            return gap if gap.fits and not ir.find(condition, ir.Load) else None
    return None


def plain_gaps(gap: Linear) -> list[Linear]:
    """`i < min(a, b)` is `i < a and i < b`."""
    for term, scale in gap.terms.items():
        if isinstance(term, ir.Call) and term.name == ("min" if scale < 0 else "max"):
            return [plain for arg in term.args for plain in plain_gaps(gap.without([term]) + Linear.of(arg) * scale)]
    return [gap]


class Known:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.facts, self.gaps = Facts(kernel), list[Linear]()
        self.values: dict[ir.Var, ir.Expr] = {}  # of the indices and flags that read no memory
        self.ends: dict[ir.Expr, ir.Expr] = dict(zip(kernel.blocks, kernel.grid, strict=True))
        for op in ir.ops_in(kernel.body):
            if isinstance(op, ir.Let) and op.var.dtype in (*WORDS, ir.boolean) and not op.bounds:
                value = self.inlined(op.value) if op.value.length <= LONGEST_INLINED else op.value
                if value.length <= LONGEST_INLINED and not ir.find(value, ir.Load):
                    self.values[op.var] = value
            elif isinstance(op, ir.For) and self.facts.bounds(op.step)[0] > 0 and not ir.find(op.stop, ir.Load):
                self.ends[op.var] = self.inlined(op.stop)
        self._own = {ir.THREAD, ir.GRID_SIZE, *ir.AXES, *kernel.blocks, *ir.defined_in(kernel.body)}

    def inlined(self, tree: Any) -> Any:
        """With indices and flags spelt out where they are used. Their definitions go, from a block or a loop."""
        if isinstance(tree, ir.Expr | ir.View):
            return ir.substitute(tree, self.values)
        ops = tree if isinstance(tree, tuple) else (tree,)
        kept = ir.rewrite_ops(ops, lambda op: [] if isinstance(op, ir.Let) and op.var in self.values else op)
        return ir.substitute(kept if isinstance(tree, tuple) else kept[0], self.values)

    def is_fixed(self, expr: ir.Expr) -> bool:
        """Whether the launcher could work it out."""
        return not ir.find(expr, ir.Load) and self._own.isdisjoint(ir.find(expr, ir.Leaf))

    def assuming(self, condition: ir.Expr) -> Known:
        known, gaps = copy.copy(self), filter(None, map(gap_of, conjuncts(condition)))
        known.gaps = self.gaps + [plain for gap in gaps for plain in plain_gaps(gap)]
        return known

    def holds(self, condition: ir.Expr) -> bool:
        return all((gap := gap_of(part)) and self.closes(gap) for part in conjuncts(condition))

    def closes(self, gap: Linear) -> bool:
        """Whether it is at most 0."""

        def closes(plain: Linear) -> bool:
            rests = [plain, *(plain - known for known in self.gaps if known.dtype is plain.dtype)]
            return any(self._highest(line) <= 0 for rest in rests for line in (rest, self._at_the_ends(rest)))

        return all(map(closes, plain_gaps(gap)))

    def _highest(self, line: Linear) -> int:
        return line.offset + sum(scale * self.facts.bounds(term)[scale > 0] for term, scale in line.terms.items())

    def _at_the_ends(self, line: Linear) -> Linear:
        """A sum that is no less, with each counter at its last value."""
        for term, scale in line.terms.items():
            rest = line.without([term])
            if scale > 0 and term in self.ends and self.ends[term].dtype is line.dtype:
                return self._at_the_ends(rest + (Linear.of(self.ends[term]) + -1) * scale)
            match term:
                case ir.Call("floordiv", (whole, ir.Const(int(unit)))) if min(scale, unit) > 0 and scale % unit == 0:
                    length, _ = ir.as_ceil_div(term) or (whole, unit)
                    whole = length if self.facts.is_multiple(length, unit) else whole
                    return self._at_the_ends(rest + Linear.of(whole) * (scale // unit))
        return line

    def rewrite(self, tree: Any, rule: Callable[[Any, Known], Any]) -> Any:
        """As `ir.rewrite`, for a rule that is also told what is known where the node stands."""
        if isinstance(tree, tuple):
            return each(tree, lambda item: self.rewrite(item, rule))
        if not isinstance(tree, ir.Node):
            return tree
        parts = tree.parts()
        match tree:
            case ir.If(condition, then, otherwise):
                new = dict(zip(parts, self._branches(condition, (then, otherwise), rule), strict=True))
            case ir.Call("select" | "and", (condition, *choices)):
                args = self._branches(condition, choices, rule)
                new = {"args": tree.args if all(map(operator.is_, args, tree.args)) else args}
            case ir.View(shape=shape) if shape:
                inner = copy.copy(self)
                inner.facts = self.facts.within(ir.AXES, shape)
                new = {name: inner.rewrite(part, rule) for name, part in parts.items()}
                return rule(_rebuilt(tree, new), inner)
            case _:
                new = {name: self.rewrite(part, rule) for name, part in parts.items()}
        return rule(_rebuilt(tree, new), self)

    def rewrite_loops(self, block: ir.Block, rule: Callable[[Any, Known], Any]) -> ir.Block:
        """Only in parallel loops that choose, with their indices inlined. One that the rule leaves stays as written."""

        def visit(op: ir.Op) -> Any:
            if isinstance(op, ir.Parallel) and op.layout is None and _chooses(op):
                new = self.rewrite(plain := self.inlined(op), rule)
                return op if new is plain else new
            known = self.assuming(self.inlined(op.condition)) if isinstance(op, ir.If) and not op.otherwise else self
            return op if op.collective else op.map_blocks(lambda inner: known.rewrite_loops(inner, rule))

        return each(block, visit)

    def _branches(self, condition: ir.Expr, choices: Any, rule: Callable[[Any, Known], Any]) -> tuple[Any, ...]:
        test = self.rewrite(condition, rule)
        sides = zip((test, negated(test)), choices, strict=False)
        return test, *(self.assuming(side).rewrite(choice, rule) for side, choice in sides)


@functools.lru_cache(2)
def known_in(kernel: ir.Kernel) -> Known:
    """Most steps leave a kernel as it is, so the next one asks about the same."""
    return Known(kernel)


def _chooses(loop: ir.Parallel) -> bool:
    return bool(ir.find(loop, ir.If)) or any(call.name in ("select", "min", "max") for call in ir.find(loop, ir.Call))


def _rebuilt(node: ir.Node, parts: dict[str, Any]) -> ir.Node:
    changes = {name: part for name, part in parts.items() if part is not node.parts()[name]}
    return node.rebuild(changes) if changes else node
