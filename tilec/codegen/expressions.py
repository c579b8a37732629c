"""Expressions as C++, with no more parentheses than a reader needs."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilec import ir
from tilec.codegen.checks import CheckedIndex
from tilec.codegen.names import Names

ATOM, UNARY, CONDITIONAL = 15, 14, 2
PRECEDENCE = {"*": 13, "/": 13, "%": 13, "+": 12, "-": 12, "<<": 11, ">>": 11, "<": 9, "<=": 9, ">": 9, ">=": 9}
PRECEDENCE |= {"==": 9, "!=": 9, "&": 7, "^": 6, "|": 5, "&&": 4, "||": 3}
SUFFIXES = {ir.i32: "", ir.u32: "u", ir.i64: "ll", ir.u64: "ull"}
Text = tuple[str, int]  # and the precedence of its outermost operator

# What `tile/lanes.cuh` has names for. They are functions: as variables, they would be computed early and held.
LANES = {ir.call("quotient", ir.THREAD, 32): "tc::warp_of", ir.call("remainder", ir.THREAD, 32): "tc::lane_of"}
FRAGMENTS = {
    ir.call("remainder", ir.call("quotient", ir.THREAD, 4), 8): "tc::fragment_row",
    ir.call("remainder", ir.THREAD, 4) * 2: "tc::fragment_column",
}
LIKE_A_PARAMETER = re.compile(r"[\w:]+\(\w+\[")  # g++ takes `(int(u32(ids[b])` for the start of a function's type


class Expressions:
    def __init__(self, names: Names, has_mma: bool) -> None:
        self.names, self.lanes = names, LANES | FRAGMENTS if has_mma else LANES

    def __call__(self, item: Any, at_least: int = 0) -> str:
        text, precedence = self._text(item)
        return text if precedence >= at_least else f"({text})"

    def call(self, function: str, args: tuple[Any, ...]) -> str:
        if function.startswith("."):
            function, args = self(args[0]) + function, args[1:]
        return f"{function}({', '.join(map(self, args))})"

    def template(self, arguments: Sequence[Any]) -> str:
        return f"<{', '.join(map(self, arguments))}>" if arguments else ""

    def element(self, view: ir.View) -> str:
        if view.buffer.absolute:
            return f"tc::at_address<{view.dtype.cuda}>({self(offset_of(view) * view.dtype.size)})"
        name = self.names[view.buffer]
        if view.buffer.scope is ir.Scope.SHARED:
            return self.call(name, view.indices)
        if view.buffer.scope is ir.Scope.GLOBAL:
            return f"{name}[{self(offset_of(view))}]"
        return name + "".join(f"[{self(index)}]" for index in view.indices)

    def _text(self, item: Any) -> Text:
        match item:
            case ir.Leaf():
                return self.names[item], ATOM
            case ir.DType():
                return item.cuda, ATOM
            case int() | str():
                return str(item).lower() if isinstance(item, bool) else str(item), ATOM
            case ir.Named() if name := self.names.get(item.key):
                return name, ATOM
            case ir.Const():
                return literal(item)
            case ir.Load():
                return self.element(item.source), ATOM
            case ir.Address():
                return f"&{self.element(item.element)}", UNARY
            case CheckedIndex(index, extent, array, axis):
                return f"tc::check::index({self(index)}, {self(extent)}, {string_literal(array)}, {axis})", ATOM
            case ir.Apply():
                return self.call(item.function, item.args), ATOM
            case ir.Call() if helper := self.lanes.get(item):
                return self.call(helper, (ir.THREAD,)), ATOM
            case ir.Call("cast" | "bitcast", (value,), dtype) if dtype is ir.i16 and value.dtype.is_integer:
                return self.call("tc::wrap16", (value,)), ATOM
            case ir.Call("cast", (value,), dtype):
                function, operand = _cast_function(value.dtype, dtype), self(value)
                is_ambiguous = function == dtype.cuda and LIKE_A_PARAMETER.match(operand)
                return f"{f'static_cast<{function}>' if is_ambiguous else function}({operand})", ATOM
            case ir.Call("wrap", (value,), dtype):
                return self._text(ir.cast(_unsigned(value), dtype) if ir.is_modular(value) else value)
            case ir.Call("mul", args, dtype) if dtype is ir.u16:  # C++ would multiply them as ints, which may overflow
                return self._text(ir.cast(ir.cast(args[0], ir.u32) * ir.cast(args[1], ir.u32), ir.u16))
            case ir.Call("lt" | "le" | "gt" | "ge", args) if any(map(_steps_from_wrap, args)):
                return self._text(item.replace(args=tuple(ir.call("wrap", arg) for arg in args)))
            case ir.Call("bitcast", args, dtype):
                return self.call(f"tc::bit_cast<{dtype.cuda}>", args), ATOM
            case ir.Call("floordiv") if tiling := ir.as_ceil_div(item):
                return self.call("tc::ceil_div", (tiling[0], item.args[1])), ATOM
            case ir.Call("select", args):
                test, first, second = (self(arg, CONDITIONAL + 1) for arg in args)
                return f"{test} ? {first} : {second}", CONDITIONAL
            case ir.Call():
                text, precedence = self._primitive(item)
                if item.dtype is ir.i16:
                    return f"tc::wrap16({text})", ATOM
                is_promoted = precedence < ATOM and item.dtype.size < 4 and not item.dtype.is_float
                is_promoted &= item.dtype is not ir.boolean or item.name.startswith("bit")
                return (f"{item.dtype.cuda}({text})", ATOM) if is_promoted else (text, precedence)
        return self.names[item], ATOM

    def _primitive(self, call: ir.Call) -> Text:
        spelling = _operator(call) or ir.PRIMITIVES[call.name].cuda
        if spelling.startswith("tc::"):
            return self.call(spelling, call.args), ATOM
        if len(call.args) == 1:
            return spelling + self(call.args[0], ATOM), UNARY
        precedence = PRECEDENCE[spelling]
        # Compilers warn of mixed comparisons, bit operators and logic, and readers stumble over them.
        floor = {"||": 5, "&&": 4}.get(spelling, 12 if precedence == 9 else 13 if precedence < 12 else precedence)
        left, right = self(call.args[0], floor), self(call.args[1], max(floor, precedence + 1))
        return f"{left} {spelling} {right}", precedence


def _unsigned(expr: ir.Expr) -> ir.Expr:
    """The same bits, by arithmetic whose overflow C++ defines."""
    if ir.is_wrap(expr):
        return _unsigned(expr.args[0])
    if ir.is_modular(expr):
        return ir.call(expr.name, *map(_unsigned, expr.args))
    return ir.cast(expr, ir.u32 if expr.dtype is ir.i32 else ir.u64)


def _steps_from_wrap(expr: ir.Expr) -> bool:
    """An index such as `wrap(start) + i` is out of range if the sum overflows, and its check has to see that."""
    if isinstance(expr, ir.Call) and expr.name in ("add", "sub"):
        return any(ir.is_wrap(arg) or _steps_from_wrap(arg) for arg in expr.args)
    return False


def offset_of(element: ir.View) -> ir.Expr:
    """In elements, from the start of a global array."""
    strides = element.buffer.strides
    dtype = ir.i64 if any(value.dtype is ir.i64 for value in (*strides, *element.indices)) else ir.i32
    terms = (
        ir.cast(index, dtype) * ir.cast(stride, dtype) for index, stride in zip(element.indices, strides, strict=True)
    )
    return sum(terms, start=ir.const(0, dtype))


def literal(constant: ir.Const) -> Text:
    value, dtype = constant.value, constant.dtype
    if dtype is ir.boolean:
        return str(value).lower(), ATOM
    if dtype.is_integer and dtype not in SUFFIXES:
        return f"{_cast_function(ir.i32, dtype)}({value})", ATOM
    if dtype.is_integer:
        is_lowest = value < 0 and value == dtype.limits[0]
        text = f"({value + 1}{SUFFIXES[dtype]} - 1)" if is_lowest else f"{value}{SUFFIXES[dtype]}"
    elif math.isnan(value):
        text = f"tc::nan<{dtype.cuda}>()"
        text = f"tc::flip_sign({text})" if math.copysign(1, value) < 0 else text
    elif math.isinf(value):
        text = f"{'-' * (value < 0)}tc::infinity<{dtype.cuda}>()"
    elif dtype is ir.f64:
        text = repr(value)
    else:
        text = f"{np.float32(value)!s}f" if dtype is ir.f32 else f"tc::cast<{dtype.cuda}>({np.float32(value)!s}f)"
    return text, UNARY if text.startswith("-") else ATOM


def string_literal(text: str) -> str:
    escapes = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\t": "\\t", "?": "\\?"}
    characters = (escapes.get(chr(byte), chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}") for byte in text.encode())
    return f'"{"".join(characters)}"'


def _operator(call: ir.Call) -> str | None:
    """C++'s own operator, where it can't trap or be undefined."""
    amount = ir.constant_of(call.args[-1])
    if call.name == "div" and call.dtype.is_float:
        return "/"
    if not call.dtype.is_integer or amount is None:
        return None
    return {"shl": "<<", "shr": ">>"}.get(call.name) if 0 <= amount < 8 * call.dtype.size - 1 else None


def _cast_function(source: ir.DType, result: ir.DType) -> str:
    is_narrow = any((dtype.is_float and dtype.size < 4) or dtype.bits < 8 for dtype in (source, result))
    return f"tc::cast<{result.cuda}>" if is_narrow or (source.is_float and result.is_integer) else result.cuda
