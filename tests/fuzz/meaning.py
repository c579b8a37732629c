"""Run a kernel's own Python on NumPy, one block at a time, with all threads of the block in lockstep.

A statement runs once for all lanes. Under `if thread < 5` it runs with the other lanes switched off, and a loop goes on
for as long as any lane has a pass left.
"""

import ast
import contextlib
import functools
import inspect
import itertools
import linecache
import math
import textwrap
from unittest import mock

import numpy as np
from cells import Cells, Lanes, box, exact
from models import Grid, TileLang, Warp, steps

TAKE_BOXES = {"copy", "fill", "clear", "gemm", "cumsum", "cummax", "atomic_add", "atomic_max"}


class Kernel:
    """Only Warp's have a `dim`."""

    def __init__(self, function, dim, threads, launch):
        self.dim, self.threads, self.launch = dim, threads, launch
        code = function.__code__
        lines = inspect.getblock(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :])
        (definition,) = _Operands().visit(ast.parse(textwrap.dedent("".join(lines)))).body
        captured = (cell.cell_contents for cell in function.__closure__ or ())
        self.body = definition.body
        self.names = function.__globals__ | dict(zip(code.co_freevars, captured, strict=True))
        self.names |= {"range": steps, "_box": box, "_checked": _checked}

    def run(self, arguments, numbers):
        if not self.dim:
            return Interpreter({**self.names, **arguments, "T": TileLang()}).block(self.body)
        for position, live in self.blocks():
            model = Warp(position, numbers)
            dialect = {"wp": model, "int": model.int32, "float": model.float32}
            with only(live), mock.patch.object(Lanes, "some_are_missing", self.launch == "flat"):
                Interpreter({**self.names, **arguments, **dialect}).block(self.body)
        return None

    def blocks(self):
        """For each block, what `wp.tid()` gives, and which of its threads exist."""
        threads, points = np.arange(self.threads), math.prod(self.dim)
        if self.launch == "tiled":
            return [((*block, threads), threads >= 0) for block in np.ndindex(*self.dim)]
        blocks = (first + threads for first in range(0, points, self.threads))
        return [(np.unravel_index(np.minimum(block, points - 1), self.dim), block < points) for block in blocks]


@contextlib.contextmanager
def only(active):
    outer, Lanes.active = Lanes.active, active
    try:
        yield
    finally:
        Lanes.active = outer


def _checked(value):
    if not isinstance(value, Cells) and np.asarray(value).dtype.kind != "i":
        exact(np.where(Lanes.active, value, 0))
    return value


class _Operands(ast.NodeTransformer):
    """Products are checked for exactness, and a subscript that a tile operation takes is a window, not a value."""

    def visit_BinOp(self, node):
        node = self.generic_visit(node)
        return ast.Call(ast.Name("_checked", ast.Load()), [node], []) if isinstance(node.op, ast.Mult) else node

    def visit_Call(self, node):
        node = self.generic_visit(node)
        if (name := getattr(node.func, "attr", "")) in TAKE_BOXES:
            for position, operand in enumerate(
                node.args[: 1 if name in ("atomic_add", "atomic_max", "fill") else None]
            ):
                if isinstance(operand, ast.Subscript):
                    index = ast.Subscript(ast.Name("_index", ast.Load()), operand.slice, ast.Load())
                    node.args[position] = ast.Call(ast.Name("_box", ast.Load()), [operand.value, index], [])
        return node


@functools.lru_cache(4096)
def _compiled(node):
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<meaning>", "eval")


class Interpreter:
    def __init__(self, names):
        self.names = {**names, "_index": np.s_}
        self.running = np.True_  # the lanes that have not returned
        self.holders = {}  # of each variable, the lanes that first bound it

    def value(self, node):
        return eval(_compiled(node), self.names)

    def index(self, subscript):
        index = self.value(subscript.slice)
        return index if isinstance(index, tuple) else (index,)

    def block(self, statements, condition=True):
        if np.any(active := Lanes.active & condition):
            with only(active):
                for statement in statements:
                    if np.any(active := active & self.running):
                        Lanes.active = active
                        self.statement(statement)

    def statement(self, node):
        match node:
            case ast.Assign([target], value):
                self.assign(target, self.value(value))
            case ast.AugAssign():
                self.update(node)
            case ast.If(test, then, otherwise):
                taken = self.value(test)
                self.block(then, taken)
                self.block(otherwise, np.logical_not(taken))
            case ast.While(test, body):
                going = Lanes.active
                while np.any(going := going & self.value(test)):
                    self.block(body, going)
            case ast.For(target, over, body):
                self.loop(target, self.value(over), body)
            case ast.With([ast.withitem(ast.Call(_, grid, options), target)], body):
                self.launch(target, [self.value(extent) for extent in grid], self.value(options[0].value), body)
            case ast.Return():
                self.running = self.running & ~Lanes.active
            case ast.Expr(value):
                self.value(value)
            case _:
                raise NotImplementedError(ast.unparse(node))

    def bind(self, target, values):
        for name, value in zip(getattr(target, "elts", [target]), values, strict=True):
            self.names[name.id] = value

    def assign(self, target, value):
        if isinstance(target, ast.Subscript):
            self.value(target.value)[self.index(target)] = value
        elif isinstance(target, ast.Tuple):
            self.bind(target, value)
        elif isinstance(value, Cells | tuple):
            self.names[target.id] = value
        elif np.array_equal(self.holders.setdefault(target.id, Lanes.active), Lanes.active):
            is_shared = isinstance(value, np.ndarray) and value.dtype.kind == "i" and np.all(value == value.flat[0])
            self.names[target.id] = value.flat[0] if is_shared else value  # so that it can be a tile's offset
        else:
            old = self.names.get(target.id, 0)
            self.names[target.id] = np.where(Lanes.active, value, old if np.size(old) in (1, Lanes.active.size) else 0)

    def update(self, node):
        value, sign = self.value(node.value), {ast.Add: 1, ast.Sub: -1}[type(node.op)]
        if isinstance(node.target, ast.Subscript):
            cells, index = self.value(node.target.value), self.index(node.target)
            cells.write(index, value * sign, Lanes.active, cells.guarded, add=True)
        elif isinstance(old := self.names[node.target.id], Cells):
            old += value * sign
        else:
            self.assign(node.target, old + value * sign)

    def loop(self, target, over, body):
        if isinstance(over, Grid):
            lanes = np.indices([max(0, extent) for extent in over]).reshape(len(over), -1)
            self.bind(target, lanes)
            with only(np.ones(lanes.shape[1], bool)):
                self.block(body)
            return
        counter, stop, step = over
        while np.any(going := Lanes.active & ((counter < stop) if step > 0 else (counter > stop))):
            self.bind(target, [counter])
            self.block(body, going)
            counter = counter + step

    def launch(self, target, grid, threads, body):
        self.names["T"] = TileLang(threads)
        for block in itertools.product(*map(range, grid)):
            if target:
                self.bind(target, block)
            with only(np.ones(threads, bool)):
                self.block(body)
