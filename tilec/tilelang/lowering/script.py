"""A program's IR, spelt much as TileLang is."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tilec import ir
from tilec.ir.printer import Printer
from tilec.tilelang.language.values.parameters import Argument
from tilec.tilelang.language.values.scalars import Symbol

SCANS = {"add": "cumsum", "max": "cummax"}


def script(name: str, params: Sequence[Argument | Symbol], kernels: Sequence[ir.Kernel]) -> str:
    declared = [repr(param) if isinstance(param, Argument) else f"{param.name}: {param.dtype!r}" for param in params]
    return "\n".join(["@T.prim_func", f"def {name}({', '.join(declared)}):", *_Script().block(kernels, "    ")])


class _Script(Printer):
    def block(self, items: Iterable[Any], indent: str = "") -> Iterator[str]:
        for item in items:
            blocks = [item.body] if isinstance(item, ir.Kernel) else item.blocks
            yield indent + self.heading(item) + ":" * bool(blocks)
            for position, block in enumerate(blocks):
                yield from [indent + "else:"] if position and block else []
                yield from self.block(block, indent + "    ") if block or position else [indent + "    pass"]

    def heading(self, item: Any) -> str:
        def call(name: str, *args: Any, **options: Any) -> str:
            pairs = (options | dict(item.annotations)).items()
            named = [f"{key}={(json.dumps if isinstance(value, str) else self.value)(value)}" for key, value in pairs]
            return f"T.{name}({', '.join([*map(self.value, args), *named])})"

        match item:
            case ir.Kernel():
                return f"with {call('Kernel', *item.grid, threads=item.block_dim)} as ({self.listed(item.blocks)})"
            case ir.Alloc(buffer):
                return f"{self.name(buffer)} = {call(f'alloc_{buffer.scope.value}', buffer.shape, buffer.dtype.name)}"
            case ir.Let():
                return f"{self.name(item.var)} = {self.value(item.value)}"
            case ir.For():
                return f"for {self.name(item.var)} in {call('serial', item.start, item.stop, item.step)}"
            case ir.Parallel():
                return f"for {self.listed(item.axes) or '_'} in {call('Parallel', *item.shape)}"
            case ir.While():
                return f"while {self.value(item.condition)}"
            case ir.Copy():
                return call("copy", item.src, item.dst)
            case ir.Gemm():
                return call("gemm", item.a, item.b, item.c, clear_accum=ir.call("not", item.accumulate))
            case ir.Reduce():
                return call("reduce", *item.srcs, *item.dsts, item.combiner.name, dim=item.axes)
            case ir.Scan():
                return call(SCANS[item.combiner.name], *item.srcs, *item.dsts, dim=item.axis, reverse=item.reverse)
            case ir.Atomic():
                result = f"{self.name(item.result)} = " if item.result else ""
                return result + call(f"atomic_{item.kind}", item.target, *item.values)
        return super().heading(item)
