"""The manifest's expressions, evaluated as far as what is known allows.

A call's signature fixes shapes and strides, but not addresses. So with `n` = 1000, and `x` at `Slot(0)`:

    ["and", ["==", ["%", "n", 8], 0], ["==", ["%", ["address", "x"], 16], 0]]
        folds to    ["==", ["%", Slot(0), 16], 0]
        and then    lambda values: values[0] % 16 == 0

Beyond the manifest's grammar, an operator may be a Python function, which is called on its operands.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from .overlap import Footprint, are_apart

Expression = Any

INFIX: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _outside(value: int, low: int, high: int) -> bool:
    return not low < value < high


FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "not": operator.not_}
ARRAY_OPERATORS = ("address", "span", "disjoint")


@dataclass(frozen=True)
class Slot:
    """A value that changes from call to call, by its position among those of one call."""

    index: int


ALL_VALUES = Slot(-1)  # stands for the whole list


@dataclass(frozen=True)
class Placement:
    address: Expression
    footprint: Footprint


@dataclass
class Scope:
    sm_count: int
    symbols: dict[str, Expression] = field(default_factory=dict)
    arrays: dict[str, Placement] = field(default_factory=dict)

    def copy(self) -> Scope:
        return Scope(self.sm_count, dict(self.symbols), dict(self.arrays))


def is_known(folded: Expression) -> bool:
    return not isinstance(folded, list | Slot)


def symbols_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, list) and expression[0] not in ARRAY_OPERATORS:
        for operand in expression[1:]:
            yield from symbols_in(operand)


def all_of(conditions: list[Expression]) -> Expression:
    return _balanced("and", conditions) if conditions else True


def _balanced(name: str, operands: list[Expression]) -> Expression:
    """Twenty arrays make hundreds of conditions, and Python limits how deep an expression nests."""
    half = len(operands) // 2
    return [name, _balanced(name, operands[:half]), _balanced(name, operands[half:])] if half else operands[0]


def with_alignments_joined(conditions: list[Expression]) -> list[Expression]:
    """`a % 16 == 0` and `b % 16 == 0` as the quicker `(a | b) & 15 == 0`."""
    addresses: dict[int, list[Expression]] = {}
    others = []
    for condition in conditions:
        match condition:
            case ["==", ["%", ["address", _] | Slot() as address, int(unit)], 0] if unit.bit_count() == 1:
                addresses.setdefault(unit, []).append(address)
            case _:
                others.append(condition)
    return [*others, *(["==", ["&", _balanced("|", group), unit - 1], 0] for unit, group in addresses.items())]


def _disjoint(first: Placement, second: Placement) -> Expression:
    (start, end), (other_start, other_end) = first.footprint.span(), second.footprint.span()
    if start == end or other_start == other_end:
        return True
    return [_outside, ["-", second.address, first.address], start - other_end, end - other_start]


def apart(first: Placement, second: Placement) -> Expression:
    interleave = functools.partial(are_apart, first.footprint, second.footprint)
    return ["or", _disjoint(first, second), [interleave, ["-", second.address, first.address]]]


def fold(expression: Expression, scope: Scope) -> Expression:
    """The value of `expression`, or what remains of it if it depends on slots."""
    match expression:
        case str():
            if expression not in scope.symbols:
                raise ValueError(f"no argument gives a value to the size `{expression}`")
            return scope.symbols[expression]
        case ["sm_count"]:
            return scope.sm_count
        case ["address", name]:
            return scope.arrays[name].address
        case ["span", name]:
            start, end = (footprint := scope.arrays[name].footprint).span()
            return (end - start) // footprint.itemsize
        case ["disjoint", first, second]:
            return fold(_disjoint(scope.arrays[first], scope.arrays[second]), scope)
        case ["if" | "and" | "or" as name, condition, *rest]:
            condition = fold(condition, scope)
            if not is_known(condition):
                return [name, condition, *(fold(operand, scope) for operand in rest)]
            if name == "if":
                return fold(rest[0] if condition else rest[1], scope)
            return fold(rest[0], scope) if bool(condition) == (name == "and") else condition
        case list([name, *operands]):
            function = name if callable(name) else INFIX.get(name) or FUNCTIONS[name]
            operands = [fold(operand, scope) for operand in operands]
            if all(map(is_known, operands)):
                try:
                    return function(*operands)
                except ZeroDivisionError:
                    pass  # it may stand in a branch that is never taken
            return [name if name in INFIX else function, *operands]
    return expression


def to_function(folded: Expression) -> Callable[[list[Any]], Any]:
    """A Python function that computes what `fold` left, from the list of the slots' values."""
    body, constants = to_python(folded, "values[{}]".format)
    return _compiled(body, len(constants))(*constants)


def to_python(folded: Expression, slot_text: Callable[[int], str]) -> tuple[str, list[object]]:
    """Its text, and the constants that the text calls `c0`, `c1` and so on."""
    constants: list[object] = []

    def python(node: Expression) -> str:
        match node:
            case Slot(index):
                return "values" if node is ALL_VALUES else slot_text(index)
            case list(["if", condition, then, otherwise]):
                return f"({python(then)} if {python(condition)} else {python(otherwise)})"
            case list([str(name), left, right]) if name in INFIX or name in ("and", "or"):
                return f"({python(left)} {name} {python(right)})"
            case list([function, value, low, high]) if function is _outside:
                return f"(not {python(low)} < {python(value)} < {python(high)})"
            case list([function, *operands]):
                return f"{python(function)}({', '.join(map(python, operands))})"
        constants.append(node)
        return f"c{len(constants) - 1}"

    return python(folded), constants


@functools.lru_cache(maxsize=1024)
def _compiled(body: str, constant_count: int) -> Callable[..., Callable[..., Any]]:
    """Constants stay out of the text, so that calls of other sizes share it and no manifest's text is ever run."""
    constants = ", ".join(f"c{index}" for index in range(constant_count))
    maker: Callable[..., Callable[..., Any]] = eval(f"lambda {constants}: lambda values: {body}", {})
    return maker


def describe(expression: Expression) -> str:
    """`["*", "n", 2]` as `n * 2`, for people to read."""

    def operand(node: Expression) -> str:
        is_infix = isinstance(node, list) and node[0] in INFIX
        return f"({describe(node)})" if is_infix else describe(node)

    match expression:
        case [str(name), left, right] if name in INFIX:
            return f"{operand(left)} {name} {operand(right)}"
        case [name, *operands]:
            return f"{name}({', '.join(describe(node) for node in operands)})"
    return str(expression)
