"""Put a block in the form that the rules expect, in which a statement's adjoint never has to read memory again.

                                          let a = x[i]
    y[i] = sin(x[i]) * w[i + 1]     =>    let b = sin(a)
                                          let c = w[i + 1]
                                          let d = b * c
                                          y[i] = d

Each load and each float operation gets a variable; integer arithmetic stays as it is. GEMMs, reductions and scans
work on tiles only, `no_gradient` is spelt out on every op that it covers, and output (printing, traps) is dropped.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.analysis.uniformity import Uniformity
from tilec.autodiff.effects import is_global, is_local, is_tile, read_by, written_by
from tilec.autodiff.ownership import one_per_point

LAZY = ("select", "and", "or")
DIVISIONS = ("div", "rem", "floordiv", "floormod")
LONGEST_CHOICE = 8  # float operations that are done whether or not they are chosen


def normalise(block: ir.Block, threads: int, before: ir.Block = (), lazy: bool = False) -> ir.Block:
    """If `lazy`, a long choice gets a branch, so that neither it nor its adjoint runs unless it is taken."""
    return _Normaliser(before + block, threads, lazy).block(block)


class _Normaliser:
    def __init__(self, whole: ir.Block, threads: int, lazy: bool) -> None:
        self.build, self.threads, self.lazy = ir.Builder(), threads, lazy
        self.facts, self.uniformity = Facts(), Uniformity(whole)
        self.facts.learn(whole)
        self.known: dict[ir.Expr, ir.Expr] = {}  # what the current statement has evaluated already
        self.parallel: ir.Parallel | None = None  # the enclosing one,
        self.parallel_depth = 0  # and the position of the block that holds it

    def block(self, block: ir.Block) -> ir.Block:
        with self.build.collect() as ops:
            for op in block:
                self.build.location, self.known = op.location, {}
                start = len(ops)
                self.op(op)
                if op.no_gradient:
                    ops[start:] = ir.rewrite_ops(tuple(ops[start:]), lambda made: made.replace(no_gradient=True))
        return tuple(ops)

    def op(self, op: ir.Op) -> None:
        match op:
            case ir.Foreign():
                self.build.emit(self.with_simple_operands(op))
            case ir.Print() | ir.Intrinsic(result=None):
                pass
            case ir.Let():
                self.build.emit(op.replace(value=self.operation(op.value)))
            case ir.While():
                self.build.emit(op.map_blocks(self.block))
            case ir.Parallel():
                self.parallel, self.parallel_depth = op, len(self.build.blocks) - 1
                self.build.emit(op.map_blocks(self.block))
                self.parallel = None
            case ir.For() if elements := list(filter(self.is_private, _carried_elements(op))):
                self.loop_on_variables(op, elements)
            case ir.Gemm():
                op = self.with_simple_operands(op)
                with self.staged((op.c,), op.accumulate != ir.FALSE) as (c,):
                    self.build.emit(op.replace(a=self.fetched(op.a), b=self.fetched(op.b), c=c))
            case ir.Reduce() | ir.Scan():
                op = self.with_simple_operands(op)
                with self.staged(op.dsts) as dsts:
                    self.build.emit(op.replace(srcs=tuple(map(self.fetched, op.srcs)), dsts=dsts))
            case _:
                self.build.emit(self.with_simple_operands(op).map_blocks(self.block))

    def with_simple_operands(self, op: Any) -> Any:
        def simple(item: Any) -> Any:
            if isinstance(item, tuple):
                return tuple(map(simple, item))
            if isinstance(item, ir.Pointer):
                return item.replace(element=self.view(item.element))
            if isinstance(item, ir.View):
                return self.view(item)
            return self.operand(item) if isinstance(item, ir.Expr) else item

        return op.replace(**{name: simple(part) for name, part in op.parts().items()})

    def view(self, view: ir.View) -> ir.View:
        return view.replace(indices=tuple(map(self.index, view.indices)))

    def index(self, expr: ir.Expr) -> ir.Expr:
        """What depends on the view's axes, such as the gather `rows[_0]`, has no value by itself and stays."""
        if not any(var in ir.AXES for var in ir.find(expr, ir.Var)):
            return self.operand(expr)
        if isinstance(expr, ir.Call) and expr.name not in LAZY:
            return expr.replace(args=tuple(map(self.index, expr.args)))
        return expr

    def operand(self, expr: ir.Expr) -> ir.Expr:
        """A variable, a constant, or an expression of another type than float that reads no memory."""
        if expr not in self.known:
            value = self.operation(expr)
            needs_variable = value.dtype.is_float or isinstance(value, ir.Load)
            self.known[expr] = self.build.let(value) if needs_variable else value
        return self.known[expr]

    def operation(self, expr: ir.Expr) -> ir.Expr:
        """One load or call, of operands."""
        match expr:
            case ir.Load(source) if self.is_same_for_all_iterations(source):
                value = ir.Var(source.buffer.name, source.dtype)
                self.build.blocks[self.parallel_depth].append(ir.Let(value, expr, location=self.build.location))
                return value
            case ir.Load(source):
                return ir.Load(self.view(source))
            case ir.Call(name, (test, *rest)) if name in LAZY and _may_fault(rest):
                choices = {"select": rest, "and": [rest[0], ir.FALSE], "or": [ir.TRUE, rest[0]]}[name]
                return self.branch(self.operand(test), choices)
            case ir.Call("select", (test, *choices)) if self.lazy and not self.parallel:
                test = self.operand(test)
                if any(len(self.pending(choice, set())) > LONGEST_CHOICE for choice in choices):
                    return self.long_choice(test, choices)
                return expr.replace(args=(test, *map(self.operand, choices)))
            case ir.Call(args=args):
                return expr.replace(args=tuple(map(self.operand, args)))
        return expr

    def branch(self, test: ir.Expr, choices: list[ir.Expr]) -> ir.Expr:
        """Evaluate only the choice that is taken."""
        result = self.build.alloc("chosen", choices[0].dtype, (), ir.Scope.LOCAL)[()]
        known, location = self.known, self.build.location
        then, otherwise = (self.block((ir.Store(result, choice, location=location),)) for choice in choices)
        self.known = known
        self.build.emit(ir.If(test, then, otherwise))
        return result.load()

    def pending(self, expr: ir.Expr, found: set[ir.Expr]) -> set[ir.Expr]:
        """The float operations in it that have not been done yet, as far as it takes to see that they are many."""
        is_new = isinstance(expr, ir.Call) and expr.dtype.is_float and expr not in self.known and expr not in found
        if isinstance(expr, ir.Call) and is_new and len(found) <= LONGEST_CHOICE:
            found.add(expr)
            for operand in expr.args:
                self.pending(operand, found)
        return found

    def long_choice(self, test: ir.Expr, choices: list[ir.Expr]) -> ir.Expr:
        """Like `branch`, but the choices use what the statement has evaluated already."""
        result = self.build.alloc("chosen", choices[0].dtype, (), ir.Scope.LOCAL)[()]
        known, blocks = self.known, []
        for choice in choices:
            self.known = dict(known)
            with self.build.collect() as ops:
                self.build.store(result, self.operand(choice))
            blocks.append(tuple(ops))
        self.known = known
        self.build.emit(ir.If(test, *blocks))
        return result.load()

    def is_same_for_all_iterations(self, element: ir.View) -> bool:
        """A parallel loop with no layout can't write the locals around it, so they are as well read before it."""
        if self.parallel is None or self.parallel.layout or not is_local(element.buffer):
            return False
        fixed = all(isinstance(index, ir.Const) for index in element.indices)
        return fixed and element.buffer in read_by((self.parallel,))

    def is_private(self, element: ir.View) -> bool:
        """Whether an element that is stored to belongs to one iteration or thread."""
        if self.parallel:
            return True
        axes = {ir.THREAD: self.threads}
        return one_per_point([element], axes, lambda leaf: not self.uniformity.varies(leaf), self.facts)

    def loop_on_variables(self, loop: ir.For, elements: list[ir.View]) -> None:
        """Keep each element in a variable while the loop runs, which can be saved without the whole tile."""
        with self.build.collect() as ops, self.build.when(loop.start < loop.stop):
            variables = {element: self.build.variable(element.buffer.name, element.load()) for element in elements}
            self.build.emit(ir.rewrite(loop, lambda node: variables.get(node, node) if _is_view(node) else node))
            for element, variable in variables.items():
                self.build.store(element, variable.load())
        self.build.emit(*self.block(tuple(ops)))

    def fetched(self, view: ir.View) -> ir.View:
        if not is_global(view.buffer):
            return view
        tile = self.tile_like(view)
        self.build.copy(view, tile)
        return tile

    @contextmanager
    def staged(self, views: tuple[ir.View, ...], also_read: bool = False) -> Iterator[tuple[ir.View, ...]]:
        """Tiles to write in place of the global views."""
        stage = self.fetched if also_read else self.tile_like
        tiles = tuple(stage(view) if is_global(view.buffer) else view for view in views)
        yield tiles
        for tile, view in zip(tiles, views, strict=True):
            if tile is not view:
                self.build.copy(tile, view)

    def tile_like(self, view: ir.View) -> ir.View:
        tile = self.build.alloc(view.buffer.name, view.dtype, view.shape or (1,), ir.Scope.FRAGMENT)
        return tile.whole().reshape(view.shape)


def _is_view(node: ir.Node) -> bool:
    return isinstance(node, ir.View)


def _may_fault(exprs: list[ir.Expr]) -> bool:
    def faults(node: ir.Node) -> bool:
        if isinstance(node, ir.Call) and node.name in DIVISIONS:
            return node.dtype.is_integer and not isinstance(node.args[1], ir.Const)
        return isinstance(node, ir.Load) and bool(node.source.indices)

    return any(map(faults, ir.walk(tuple(exprs))))


def _carried_elements(loop: ir.For) -> list[ir.View]:
    """The elements that a loop updates in every iteration, where it accesses nothing else of their tiles."""
    is_plain = not any(op.collective or isinstance(op, ir.WithAdjoint) for op in ir.ops_in(loop.body))
    if not is_plain or (ir.constant_of(loop.step) or 0) <= 0:
        return []
    changing = ir.defined_in((loop,)) | set(written_by(loop.body))
    elements = []
    for element in dict.fromkeys(op.target for op in loop.body if isinstance(op, ir.Store)):
        accesses = [access for access in loop.accesses() if access.buffer is element.buffer]
        alone = all(access.view == element and ir.Mode.ATOMIC not in access.mode for access in accesses)
        fixed = changing.isdisjoint(ir.find(element.indices, ir.Leaf)) and element.padding is None
        if is_tile(element.buffer) and alone and fixed and any(access.reads for access in accesses):
            elements.append(element)
    return elements
