"""A program's parameters and launch-time expressions, as the manifest writes them."""

from __future__ import annotations

from collections import Counter
from functools import cached_property
from typing import Any

from tilec import ir
from tilec.canonicalize.assumptions import Apart, Fits
from tilec.diagnostics import UnsupportedError
from tilec.runtime.dtypes import integer_range
from tilec.runtime.manifest.expressions import pair_apart

OPERATORS = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "floormod": "%", "min": "min", "max": "max"}
OPERATORS |= {"bitand": "&", "bitor": "|", "bitxor": "^", "shl": "<<", "shr": ">>", "select": "if"}
OPERATORS |= {
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "and": "and",
    "or": "or",
    "not": "not",
}


class Symbols:
    """`program` is the same program with no two arrays, and no two symbols, of one name. Passes keep those names."""

    def __init__(self, program: ir.Program) -> None:
        # Gradients come last, so that both directions name the other symbols alike.
        gradients = tuple(param for param in program.params if getattr(param, "gradient_of", None))
        others = tuple(param for param in program.params if param not in gradients)
        leaves = ir.launch_symbols(program.replace(params=others, workspaces=())) + ir.launch_symbols(program)
        renamed: dict[Any, Any] = {}
        for kind in (ir.Var, ir.Buffer):
            taken: Counter[str] = Counter()
            for leaf in (leaf for leaf in dict.fromkeys(leaves) if isinstance(leaf, kind)):
                name = base = leaf.name or "value"
                while taken[name]:
                    taken[base] += 1
                    name = f"{base}_{taken[base]}"
                taken[name] = 1
                sizes = {
                    key: ir.substitute(getattr(leaf, key), renamed) for key in ("shape", "strides") if kind is ir.Buffer
                }
                if name != leaf.name or any(size is not getattr(leaf, key) for key, size in sizes.items()):
                    renamed[leaf] = leaf.replace(name=name, **sizes)
        self.program = ir.substitute(program, renamed)
        self._renamed = renamed

    def written(self, kernel: ir.Kernel) -> set[str]:
        accesses = ir.accesses_in(kernel.body)
        return {access.buffer.name for access in accesses if access.writes and access.buffer.scope is ir.Scope.GLOBAL}

    @cached_property
    def _all_written(self) -> set[str]:
        return {name for kernel in self.program.kernels for name in self.written(kernel)}

    def describe(self, param: ir.ArrayParam | ir.ScalarParam) -> dict[str, Any]:
        param = ir.substitute(param, self._renamed)
        if isinstance(param, ir.ScalarParam):
            symbols = [symbol.name for symbol in param.symbols]
            dtype = param.symbols[0].dtype.name
            return {
                "name": param.name,
                "kind": "scalar",
                "dtype": dtype,
                "shape": list(param.shape),
                "symbols": symbols,
            }
        return {
            "name": param.name,
            "kind": "array",
            "dtype": param.buffer.dtype.name,
            "written": param.name in self._all_written,
            "output": param.output,
            "shape": [self.expression(extent) for extent in param.buffer.shape],
            "strides": [self.expression(stride) for stride in param.buffer.strides],
            **({"packs": param.packs.name} if isinstance(param, ir.PackedParam) else {}),
            **({"of": param.gradient_of} if param.gradient_of else {}),
        }

    def dim(self) -> list[str] | None:
        return None if self.program.dim is None else [self.expression(extent) for extent in self.program.dim]

    def gradients(self) -> list[dict[str, Any]]:
        return [self.describe(param) for param in self.program.params if getattr(param, "gradient_of", None)]

    def describe_workspace(self, buffer: ir.Buffer) -> dict[str, Any]:
        return {"name": buffer.name, "dtype": buffer.dtype.name, "shape": [*map(self.expression, buffer.shape)]}

    def expression(self, expr: ir.Expr | int) -> Any:
        match expr:
            case int():
                return expr
            case ir.Const(value):
                return value
            case ir.Var(name):
                return name
            case ir.Query("disjoint", (first, second)):
                return pair_apart(first.name, second.name)
            case Apart(groups, written):
                return ["apart", [[array.name for array in group] for group in groups], [a.name for a in written]]
            case Fits(needed, tile):
                return ["<=", self.expression(needed), tile.bytes]
            case ir.Query(name, buffers):
                return [name, *(buffer.name for buffer in buffers)]
            case ir.Call("cast", (value,), dtype) if dtype.is_integer and not value.dtype.is_float:
                if dtype.size >= 4:  # sizes are worked out exactly
                    return self.expression(value)
                allowed = integer_range(dtype.name)
                return ["+", ["%", ["-", self.expression(value), allowed.start], len(allowed)], allowed.start]
            case ir.Call("neg", (value,)):
                return ["-", 0, self.expression(value)]
            case ir.Call("div" | "rem" as name, (left, right), dtype) if dtype.is_integer:
                size = ir.call("max", left, -left) // ir.call("max", right, -right)
                quotient = ir.select(ir.call("eq", left < 0, right < 0), size, -size)
                return self.expression(quotient if name == "div" else left - quotient * right)
            case ir.Call(name, args) if name in OPERATORS:
                return [OPERATORS[name], *map(self.expression, args)]
        raise UnsupportedError(
            f"`{expr}` can't be worked out before the launch",
            self.program.location,
            hint="grids and shapes may use integer arithmetic on sizes and scalar parameters",
        )
