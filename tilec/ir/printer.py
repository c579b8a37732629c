"""IR as text, for people. The text is not a stable format.

    kernel scale(grid=[dim0] as [row], threads=64)
      alloc t: fragment float32[256]
      copy src=x[row, _0]:256?, dst=t
      parallel i in 256
        t[i] = t[i] * 2.0

A view is its buffer's indices over the view's axes `_0`, `_1`, ..., then its shape; `?` marks a bounded one.
"""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tilec.ir.expr import PRIMITIVES, Call, Const, Var
from tilec.ir.memory import AXES, Buffer, Load, Scope, View
from tilec.ir.node import Leaf, Node
from tilec.ir.ops import Alloc, For, If, Let, Marker, Op, Store
from tilec.ir.pipelines import Pipeline
from tilec.ir.program import ArrayParam, Kernel, Program, ScalarParam
from tilec.ir.tile_ops import Combiner, Parallel

OPERATORS = {"floordiv": "//", "floormod": "%", "div": "/", "and": "and", "or": "or"}


def show(tree: Any) -> str:
    """The text of a node, or of a block."""
    printer = Printer()
    if isinstance(tree, Program | Kernel | Op):
        tree = (tree,)
    return "\n".join(printer.block(tree)) if isinstance(tree, tuple) else printer.value(tree)


Node.__str__ = show  # type: ignore[method-assign]


class Printer:
    def __init__(self) -> None:
        self.names: dict[Leaf, str] = {}
        self.taken: Counter[str] = Counter()

    def name(self, leaf: Var | Buffer | Pipeline) -> str:
        if leaf not in self.names:
            count = self.taken[leaf.name]
            self.taken[leaf.name] += 1
            self.names[leaf] = f"{leaf.name}%{count}" if count or not leaf.name else leaf.name
        return self.names[leaf]

    def listed(self, items: Iterable[Any]) -> str:
        return ", ".join(map(self.value, items))

    def value(self, item: Any) -> str:
        match item:
            case Var() | Buffer():
                return self.name(item)
            case Const():
                return repr(item.value)
            case Load():
                return self.value(item.source)
            case View():
                return self.view(item)
            case Call():
                return self.call(item)
            case Combiner():
                return (
                    item.name or f"({self.listed(item.left)}; {self.listed(item.right)} -> {self.listed(item.results)})"
                )
            case tuple():
                return f"[{self.listed(item)}]"
            case Pipeline():
                return self.name(item)
            case Node():
                return f"{_title(item)}({', '.join(self.fields(item))})"
        return repr(item) if isinstance(item, str) else str(item)

    def view(self, view: View) -> str:
        bounded = "" if view.padding is None else "?"
        if view.shape == view.buffer.shape and view.indices == AXES[: len(view.shape)]:
            return self.name(view.buffer) + bounded
        shape = ":" + "x".join(map(str, view.shape)) if view.shape else ""
        return f"{self.name(view.buffer)}[{self.listed(view.indices)}]{shape}{bounded}"

    def call(self, call: Call) -> str:
        if (operator := _infix(call)) is None:
            return f"{call.dtype if call.name == 'cast' else call.name}({self.listed(call.args)})"

        def operand(arg: Any) -> str:
            product_in_sum = operator in "+-" and _infix(arg) == "*"
            return f"({self.value(arg)})" if _infix(arg) and not product_in_sum else self.value(arg)

        return f" {operator} ".join(map(operand, call.args))

    def declaration(self, buffer: Buffer) -> str:
        text = f"{self.name(buffer)}: {buffer.scope.value} {buffer.dtype}{self.value(buffer.shape)}"
        if buffer.scope is Scope.GLOBAL:
            text += f" strides {self.value(buffer.strides)}"
        return (
            text
            + (f" {buffer.layout}" if buffer.layout else "")
            + (f" swizzle {buffer.swizzle}" * bool(buffer.swizzle))
        )

    def fields(self, node: Any) -> Iterator[str]:
        """The fields that differ from their defaults, apart from blocks."""
        bodies = node.marked(Marker.BODY) if isinstance(node, Op) else {}
        for field in dataclasses.fields(node):
            value = getattr(node, field.name)
            if not field.kw_only and field.name not in bodies and value != field.default:
                yield f"{field.name}={self.value(value)}"

    def heading(self, item: Any) -> str:
        match item:
            case Program():
                return f"program {item.name}" + (f"(dim={self.value(item.dim)})" if item.dim is not None else "")
            case ArrayParam():
                return f"{'output' if item.output else 'param'} {self.declaration(item.buffer)}"
            case ScalarParam():
                return f"param {self.listed(item.symbols)}: {item.symbols[0].dtype}"
            case Buffer():
                return f"workspace {self.declaration(item)}"
            case Kernel():
                grid = f"{self.value(item.grid)} as {self.value(item.blocks)}"
                return f"kernel {item.name}(grid={grid}, threads={item.block_dim})"
            case Alloc():
                return f"alloc {self.declaration(item.buffer)}"
            case Let():
                return f"let {self.name(item.var)} = {self.value(item.value)}"
            case Store():
                return f"{self.view(item.target)} = {self.value(item.value)}"
            case If():
                return f"if {self.value(item.condition)}"
            case For():
                return f"for {self.name(item.var)} in range({self.listed((item.start, item.stop, item.step))})"
            case Parallel():
                shape = "x".join(map(str, item.shape))
                return f"parallel {self.listed(item.axes)} in {shape} {item.layout or ''}".rstrip()
        return f"{_title(item)} {', '.join(self.fields(item))}".rstrip()

    def marks(self, item: Any) -> str:
        marks = item.marks.items() if isinstance(item, Op) else ()
        return "".join(f" {name}" + f"={self.value(mark)}" * (mark is not True) for name, mark in marks if mark)

    def block(self, items: Iterable[Any], indent: str = "") -> Iterator[str]:
        for item in items:
            notes = "".join(f" {key}={self.value(value)}" for key, value in getattr(item, "annotations", {}).items())
            yield indent + self.heading(item) + self.marks(item) + (f"  #{notes}" if notes else "")
            if isinstance(item, Program):
                yield from self.block((*item.params, *item.workspaces, *item.kernels), indent + "  ")
            elif isinstance(item, Kernel):
                yield from [f"{indent}  schedule {item.schedule}"] if item.schedule.compute_threads else ()
                yield from self.block(item.body, indent + "  ")
            elif isinstance(item, Op):
                for position, (name, block) in enumerate(item.marked(Marker.BODY).items()):
                    if position and block:
                        yield indent + name
                    yield from self.block(block, indent + "  ")


def _infix(item: Any) -> str | None:
    if not isinstance(item, Call) or len(item.args) != 2:
        return None
    spelling = OPERATORS.get(item.name, PRIMITIVES[item.name].cuda)
    return None if spelling.startswith("tc::") else spelling


def _title(node: Node) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", type(node).__name__).lower()
