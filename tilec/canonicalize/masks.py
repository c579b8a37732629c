"""Skip a mask in the blocks, or the iterations of a loop, where it is the same for the whole tile."""

from __future__ import annotations

import functools
import math
from typing import Any

from tilec import ir
from tilec.analysis.boxes import in_bounds, vector_width
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.analysis.sampling import share
from tilec.canonicalize.conditions import OPPOSITES
from tilec.canonicalize.copies import as_loop
from tilec.targets.target import Target

TEST_COST, MASK_COST = 10, 2  # instructions: for the corners and the branch; for one element's comparison and choice
COPY_COST = 1 / 32  # of each instruction that is written twice, in the instruction cache
LEAST_SHARE = 1 / 4  # of the iterations; a rarer test would spoil those that it is joined with


def skip_idle_masks(kernel: ir.Kernel, target: Target) -> ir.Kernel:
    """A mask is a select or an `if`. A comparison that is linear in the axes holds everywhere if in the worst corner.

    for k in range(n)                                for k in range(n)
      parallel i, j in 64x64                           if not k * 64 + 63 <= row
        p[i, j] = select(k * 64 + j <= row + i,  =>      parallel i, j in 64x64: p[i, j] = select(...)
                         exp(s[i, j]), 0)              otherwise
                                                         parallel i, j in 64x64: p[i, j] = exp(s[i, j])

    A guard such as `if i < n` round accesses to arrays is worth a second version anywhere: without it they are vectors.
    An array's own bounds are a mask too, where a loop reads it one element at a time.
    """
    facts = Facts(kernel)
    remarks: list[ir.Remark] = []

    def unclamped(loop: ir.Op, around: tuple[ir.For, ...]) -> ir.Op:
        """`x[max(j - 1, 0)]` is a further mask, which only the tiles at either end of a row need."""
        columns = tuple(a.view.indices[-1:] for a in loop.accesses() if a.buffer.scope is ir.Scope.GLOBAL)
        clamps = {call for call in ir.find(columns, ir.Call) if call.name in ("min", "max")}
        if not (clamps and isinstance(loop, ir.Parallel) and loop.layout is None):
            return loop

        def as_select(node: Any) -> Any:
            if not (isinstance(node, ir.Call) and node in clamps):
                return node
            first, second = node.args
            return ir.select(first <= second if node.name == "min" else first >= second, first, second)

        facts.learn((loop,))
        versioned = _Versioner(kernel, facts, ir.rewrite(loop, as_select), around, []).versioned()
        return versioned.replace(then=(loop,)) if isinstance(versioned, ir.If) else loop

    def visit(op: ir.Op, around: tuple[ir.For, ...]) -> ir.Op:
        if isinstance(op, ir.Copy) and around and op.src.buffer.scope is ir.Scope.GLOBAL:
            facts.learn((loop := as_loop(op),))
            versioned = visit(loop, around)
            return op if versioned is loop else versioned
        if isinstance(op, ir.Parallel):
            match versioned := _Versioner(kernel, facts, op, around, remarks).versioned() if op.layout is None else op:
                case ir.If(otherwise=inner):
                    return versioned.replace(otherwise=tuple(unclamped(each, around) for each in inner))
            return unclamped(versioned, around)
        inside = (*around, op) if isinstance(op, ir.For) else around
        return op.map_blocks(lambda block: [visit(inner, inside) for inner in block])

    return kernel.with_body([visit(op, ()) for op in kernel.body], remarks)


class _Versioner:
    def __init__(
        self, kernel: ir.Kernel, facts: Facts, loop: ir.Parallel, around: tuple[ir.For, ...], remarks: list[ir.Remark]
    ) -> None:
        self.kernel, self.facts, self.loop, self.remarks = kernel, facts, loop, remarks
        self.share = functools.partial(share, kernel=kernel, loops=around, facts=facts)
        self.elements = math.prod(loop.shape) / kernel.compute_threads  # of each thread
        self.varying = {ir.THREAD, *ir.defined_in((loop,))}
        self.flags = {op.var: op.value for op in ir.find(loop, ir.Let) if op.var.dtype is ir.boolean}
        columns = tuple(a.view.indices[-1:] for a in loop.accesses() if a.buffer.scope is ir.Scope.GLOBAL)
        self.index_tests = {call.args[0] for call in ir.find(columns, ir.Call) if call.name == "select"}
        self.tests: dict[ir.Expr, None] = {}
        self.is_repeated, self.frees_accesses = bool(around), False
        self.saved = 0  # instructions of each element, where the tests pass

    def versioned(self) -> ir.Op:
        loop = self.loop
        if self.elements < 2:
            return loop
        plain = ir.rewrite(loop.body, self.unmasked)
        if not self.tests:
            return loop
        test = ir.all_of(self.tests)
        gain = self.elements * (self.share(test) * self.saved - COPY_COST * _work(plain))
        if gain <= TEST_COST and not self.frees_accesses:
            self.decline("a second version of the loop would cost more than it saves")
            return loop
        copy = ir.clone((loop.replace(body=plain),)) if plain else ()
        return ir.If(ir.call("not", test), (loop,), copy, location=loop.location)

    def unmasked(self, node: Any) -> Any:
        match node:
            case ir.Store(target, ir.Load(source)) if source == target:
                return []
            case ir.If(condition, then, otherwise):
                side = self.likely_side(condition, then, otherwise)
                return node if side is None else list(then if side else otherwise)
            case ir.Call("select", (condition, if_true, if_false)) if not self.is_epilogue:
                if (side := self.likely_side(condition, if_true, if_false)) is not None:
                    self.saved += _work(if_false if side else if_true)
                    return if_true if side else if_false
            case ir.Load(source) if self.checks_each_element(source):
                test = self.facts.simplify(self.everywhere(in_bounds(self.facts.expand(source), self.facts), True))
                if test != ir.TRUE and self.share(test) >= LEAST_SHARE:
                    self.tests[test] = None
                    self.saved += MASK_COST + 1  # and the padding
                    return source.unchecked().load()
        return node

    def checks_each_element(self, view: ir.View) -> bool:
        if not self.is_repeated or view.padding is None or self.elements * MASK_COST < TEST_COST:
            return False
        if bool(ir.find(self.kernel.body, ir.Gemm)) or ir.find(self.facts.expand(view.indices), ir.Load):
            return False
        widths = (vector_width(view, *axis, self.facts) for axis in zip(self.loop.axes, self.loop.shape, strict=True))
        return max(widths) == 1

    @functools.cached_property
    def is_epilogue(self) -> bool:
        """TMA stores a GEMM's result only if one loop writes it, and that is worth more than a select."""
        stores = any(access.writes and access.buffer.scope is ir.Scope.GLOBAL for access in self.loop.accesses())
        return stores and bool(ir.find(self.kernel.body, ir.Gemm))

    def likely_side(self, condition: ir.Expr, if_true: Any, if_false: Any) -> bool | None:
        """The value that the condition most often has in the whole tile. If that is close, the one with more work."""
        is_index_test = condition in self.index_tests
        hides_accesses = is_index_test or _hides_accesses((if_true, if_false))
        if not hides_accesses and (not self.is_repeated or self.elements * MASK_COST < TEST_COST):
            return None
        condition = self.facts.expand(ir.substitute(condition, self.flags))
        moving = self.varying.intersection(ir.find(condition, ir.Leaf))
        reads_data = not all(map(self.is_fixed, ir.find(condition, ir.Load)))
        if reads_data or not moving or not moving <= set(self.loop.axes):
            return None  # it is no mask: it depends on data, or not on the element
        tests = {side: self.facts.simplify(self.everywhere(condition, side)) for side in (True, False)}
        shares = {side: self.share(test) for side, test in tests.items()}
        busier = _work(if_true) + (not self.tests_overhang(condition)) > _work(if_false)
        side = busier if 2 * shares[busier] >= shares[not busier] else not busier
        if shares[side] < LEAST_SHARE:
            self.decline("its corners seldom show it to be the same for the whole tile")
            return None
        self.tests[tests[side]] = None
        self.saved += MASK_COST
        self.frees_accesses |= _hides_accesses(if_true if side else if_false) or is_index_test
        return side

    def tests_overhang(self, condition: ir.Expr) -> bool:
        """Whether it holds past some end, as `length <= row + i` does. Most tiles lie before that."""
        match condition:
            case ir.Call("or", args):
                return all(map(self.tests_overhang, args))
            case ir.Call("lt" | "le", (end, _)) | ir.Call("gt" | "ge", (_, end)):
                return self.varying.isdisjoint(ir.find(end, ir.Leaf))
        return False

    def is_fixed(self, load: ir.Load) -> bool:
        """Whether every thread can read it ahead of the loop, and gets the same: a sequence's length, say."""
        array = load.source.buffer
        is_written = any(a.writes and a.buffer.memory == array.memory for a in ir.accesses_in(self.kernel.body))
        is_safe = array.scope is ir.Scope.GLOBAL and load.source.padding is not None and not is_written
        return is_safe and self.varying.isdisjoint(ir.find(load, ir.Leaf))

    def decline(self, reason: str) -> None:
        self.remarks.append(ir.Remark(self.loop.location, f"this mask is never skipped, because {reason}"))

    def everywhere(self, condition: ir.Expr, wanted: bool) -> ir.Expr:
        """A test, the same in all threads, that passes only if the condition has the wanted value in every element."""
        match condition:
            case _ if self.varying.isdisjoint(ir.find(condition, ir.Leaf)):
                return condition if wanted else ir.call("not", condition)
            case ir.Call("not", (operand,)):
                return self.everywhere(operand, not wanted)
            case ir.Call("and" | "or" as name, args):
                tests = [self.everywhere(arg, wanted) for arg in args]
                return ir.call("and" if (name == "and") == wanted else "or", *tests)
            case ir.Call("eq" | "ne" as name, (left, right)) if left.dtype is ir.i32:
                return self.everywhere(ir.call("or", left < right, left > right), wanted == (name == "ne"))
            case ir.Call(name, (left, right)) if name in OPPOSITES and left.dtype is ir.i32:
                test = self.in_worst_corner(name if wanted else OPPOSITES[name], Linear.of(left), Linear.of(right))
                return test if self.varying.isdisjoint(ir.find(test, ir.Leaf)) else ir.FALSE
        return ir.FALSE

    def in_worst_corner(self, name: str, left: Linear, right: Linear) -> ir.Expr:
        highest, (least, most) = name in ("lt", "le"), ir.i32.limits
        wrapping = [_exact(side) for side in (left, right) if any(map(ir.is_wrap, side.terms))]
        fits = [self.corner(side, highest=False) >= least for side in wrapping]  # it is linear only where they hold
        fits += [self.corner(side, highest=True) <= most for side in wrapping]
        gap = self.corner(_exact(left) - _exact(right), highest)
        partial_sums = (self.facts.bounds(part) for part in ir.find(gap, ir.Expr) if part.dtype is ir.i64)
        if not wrapping and all(least <= low and high <= most for low, high in partial_sums):
            gap = self.corner(left - right, highest)
        return ir.all_of([*fits, ir.call(name, gap, 0)])

    def corner(self, line: Linear, highest: bool) -> ir.Expr:
        """Its highest or lowest value over the loop's axes, which may stand in terms such as `i // 64`."""
        for term, scale in line.terms.items():
            if _follows(term, self.loop.axes):
                line = line.without([term]) + scale * self.facts.bounds(term)[(scale > 0) == highest]
        return line.expr()


def _follows(term: ir.Expr, axes: tuple[ir.Var, ...]) -> bool:
    match term:
        case ir.Call("floordiv" | "floormod", (inner, ir.Const())) | ir.Call("cast", (inner,)):
            return _follows(inner, axes)
    return term in axes


def _hides_accesses(tree: Any) -> bool:
    """Whether a mask around it would keep an access to an array from joining a vector."""
    views = [op.target for op in ir.find(tree, ir.Op) if isinstance(op, ir.Store | ir.Atomic)]
    views += [load.source for load in ir.find(tree, ir.Load) if load.source.padding is None or ir.find(tree, ir.Op)]
    return any(view.buffer.scope is ir.Scope.GLOBAL for view in views)


def _work(tree: Any) -> int:
    return sum(isinstance(node, ir.Call | ir.Load | ir.Store | ir.Atomic) for node in ir.walk(tree))


def _exact(line: Linear) -> Linear:
    """The same sum in int64, with nothing wrapped."""
    total = Linear({}, line.offset, ir.i64)
    for term, scale in line.terms.items():
        total += (_exact(Linear.of(term.args[0])) if ir.is_wrap(term) else Linear.of(ir.cast(term, ir.i64))) * scale
    return total
