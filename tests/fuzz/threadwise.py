"""Run a program's own text as plain Python, one thread or one iteration after another.

This is the meaning of kernels whose threads keep to themselves, but for sums. Names, lists, helpers, `or`, `break` and
`return` are left to Python. Only three things are rewritten: `with T.Kernel` is a loop, Warp's assignments copy,
and a function called `change...` gives its first argument back.
"""

import ast
import functools
import itertools
import operator
import types
from pathlib import Path

import numpy as np
from typed import (
    FLOATS,
    INTEGERS,
    Composite,
    CompositeType,
    LocalMemory,
    Memory,
    StructType,
    TileLangNumber,
    WarpNumber,
    scalar,
)


class Dialect:
    def __init__(self, kind):
        vars(self).update({name: scalar(name, kind) for name in (*INTEGERS, *FLOATS)})

    def range(self, *bounds):
        return map(self.int32, range(*bounds))

    def min(self, a, b):
        return a.map(self.min, b) if isinstance(a, Composite) else a if a <= b else b

    def max(self, a, b):
        return a.map(self.max, b) if isinstance(a, Composite) else a if a >= b else b

    def abs(self, a):
        return abs(a)

    def clamp(self, a, low, high):
        return self.min(self.max(a, low), high)

    def where(self, condition, a, b):
        return a if condition else b


class Warp(Dialect):
    struct, ref = StructType, list  # any generic will do

    def __init__(self):
        super().__init__(WarpNumber)
        self.types = types.SimpleNamespace(vector=lambda n, scalar: CompositeType((n,), scalar), matrix=CompositeType)
        for n in (2, 3, 4):
            vars(self)[f"vec{n}"] = CompositeType((n,), self.float32)
            vars(self)[f"mat{n}{n}"] = CompositeType((n, n), self.float32)

    def run(self, kernel, arguments, dim):
        for point in np.ndindex(dim):
            self.point = tuple(map(self.int32, point))
            kernel(*map(self.copied, arguments))

    def tid(self):
        return self.point if len(self.point) > 1 else self.point[0]

    def copied(self, value):
        if isinstance(value, int | float):
            return (self.int32 if isinstance(value, int) else self.float32)(value)
        if isinstance(value, tuple):
            return tuple(map(self.copied, value))
        return value.copy()

    def func(self, function):
        return lambda *arguments: function(*map(self.copied, arguments))

    def array(self, dtype, ndim=1):
        return Memory(dtype, {})

    def zeros(self, count, dtype):
        return LocalMemory(dtype, {(index,): dtype(0) for index in range(count)})

    def atomic_add(self, array, index, value):
        array[index] += value

    def atomic_min(self, array, index, value):
        array[index] = self.min(array[index], value)

    def atomic_max(self, array, index, value):
        array[index] = self.max(array[index], value)

    def cw_mul(self, a, b):
        return a.map(operator.mul, b)

    def dot(self, a, b):
        return functools.reduce(operator.add, self.cw_mul(a, b).numbers())

    ddot = dot

    def length_sq(self, a):
        return self.dot(a, a)

    def cross(self, a, b):
        return CompositeType((3,), a.x.type)(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)

    def outer(self, a, b):
        return Composite(np.multiply.outer(a.entries, b.entries))

    def transpose(self, a):
        return Composite(a.entries.T.copy())

    def get_diag(self, a):
        return Composite(a.entries.diagonal().copy())

    def trace(self, a):
        return functools.reduce(operator.add, a.entries.diagonal())


class TileLang(Dialect):
    serial = unroll = Dialect.range
    if_then_else = Dialect.where

    def __init__(self, has_threads):
        super().__init__(TileLangNumber)
        self.has_threads = has_threads

    def run(self, kernel, arguments, dim):
        kernel(*arguments)

    def macro(self, function):
        return function

    def dynamic(self, name):
        pass

    def Tensor(self, shape, dtype):
        return Memory(getattr(self, dtype), {}, guarded=True)

    def Kernel(self, blocks, threads):
        """Threads that never ask which they are all do the same, so one stands for them."""
        for block, thread in np.ndindex(blocks, threads if self.has_threads else 1):
            self.thread = self.int32(thread)
            yield self.int32(block)

    def get_thread_binding(self):
        return self.thread

    def Parallel(self, *extents):
        return itertools.product(*map(self.range, extents)) if len(extents) > 1 else self.range(*extents)

    def cast(self, value, dtype):
        return getattr(self, dtype)(value)

    def alloc_var(self, dtype, init=0):
        return self.cast(init, dtype)

    def alloc_fragment(self, shape, dtype):
        """It holds whatever is put in it, however long it is said to be."""
        tile = Memory(getattr(self, dtype), {})
        tile.shape = shape
        return tile

    alloc_shared = alloc_local = alloc_fragment

    def fill(self, tile, value):
        for index in np.ndindex(tile.shape):
            tile[index] = value

    def clear(self, tile):
        self.fill(tile, 0)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, copies):
        self.copies = copies

    def visit_Assign(self, node):
        if self.copies:
            node.value = ast.copy_location(ast.Call(ast.parse("wp.copied").body[0].value, [node.value], []), node)
        return node

    def visit_FunctionDef(self, node):
        node.body += ast.parse("return p").body if node.name.startswith("change") else []
        return self.generic_visit(node)

    def visit_Expr(self, node):
        if not ast.unparse(node).startswith("change"):
            return node
        return ast.parse(f"{ast.unparse(node.value.args[0])} = {ast.unparse(node)}").body[0]

    def visit_With(self, node):
        (item,) = self.generic_visit(node).items
        return ast.copy_location(ast.For(item.optional_vars, item.context_expr, node.body, []), node)


def meaning_of(kernel, is_warp):
    """The dialect, and the kernel as it comes out when the definitions in its file are made with that."""
    text = Path(kernel.__code__.co_filename).read_text()
    *definitions, _ = [node for node in ast.parse(text).body if not isinstance(node, ast.Import | ast.ImportFrom)]
    for node in definitions:
        if isinstance(node, ast.FunctionDef):
            _Rewriter(is_warp).visit(node)
    dialect = Warp() if is_warp else TileLang("get_thread_binding" in text)
    names = {"wp": dialect, "T": dialect, "range": dialect.range, "int": dialect.int32, "float": dialect.float32}
    exec(compile(ast.Module(definitions, []), "<meaning>", "exec"), names)
    return dialect, names[kernel.__name__]
