"""The manifest's expressions, evaluated as far as what is known allows.

A call's signature fixes shapes and strides, but not addresses. So with `n` = 1000, and `x` at `Slot(0)`:

    ["and", ["==", ["%", "n", 8], 0], ["==", ["%", ["address", "x"], 16], 0]]
        folds to    ["==", ["%", Slot(0), 16], 0]
        and then    lambda values: values[0] % 16 == 0

Beyond the manifest's grammar, an operator may be a Python function, which is called on its operands.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .overlap import Footprint, Region, overlapping_pairs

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


def _within(value: int, least: int, most: int) -> bool:
    return least <= value <= most


FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "not": operator.not_, "within": _within}
ARRAY_OPERATORS = ("address", "shape", "stride", "span", "given", "apart")
FEW_WRITTEN = 4  # up to here, comparing each written array's span with every other's is quicker than sorting


@dataclass(frozen=True)
class Slot:
    """A value that changes from call to call, by its position among those of one call."""

    index: int


ALL_VALUES = Slot(-1)  # stands for the whole list


@dataclass(frozen=True)
class Placement:
    address: Expression  # 0 for a workspace that is yet to be allocated: it will be aligned, and apart from all
    footprint: Footprint
    is_given: bool = True


@dataclass
class Scope:
    sm_count: int
    symbols: dict[str, Expression] = field(default_factory=dict)
    arrays: dict[str, Placement] = field(default_factory=dict)
    sizes: Mapping[str, Expression] = field(default_factory=dict)  # the symbols that are read from arrays

    def copy(self) -> Scope:
        return Scope(self.sm_count, dict(self.symbols), dict(self.arrays), self.sizes)


def is_known(folded: Expression) -> bool:
    return type(folded) is not list and type(folded) is not Slot


def symbols_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, list) and expression[0] not in ARRAY_OPERATORS:
        for operand in expression[1:]:
            yield from symbols_in(operand)


def all_of(conditions: list[Expression]) -> Expression:
    return _balanced("and", conditions) if conditions else True


def _balanced(name: str, operands: list[Expression]) -> Expression:
    """Fifty arrays make hundreds of conditions, and Python limits how deep an expression nests."""
    half = len(operands) // 2
    return [name, _balanced(name, operands[:half]), _balanced(name, operands[half:])] if half else operands[0]


def pair_apart(first: str, second: str) -> Expression:
    return ["apart", [[first], [second]], [first]]


def with_alignments_joined(folded: list[Expression]) -> list[Expression]:
    """`a % 16 == 0`, `b % 16 == 0` and `b % 4 == 0` as the quicker `(a | b) & 15 == 0`."""
    units: dict[Slot, int] = {}
    others = []
    for condition in folded:
        match condition:
            case ["==", ["%", Slot() as slot, int(unit)], 0] if unit > 0 and unit.bit_count() == 1:
                units[slot] = max(unit, units.get(slot, 1))
            case _:
                others.append(condition)
    for unit in sorted(set(units.values())):
        slots = [slot for slot in units if units[slot] == unit]
        others.append(["==", ["&", _balanced("|", slots), unit - 1], 0])
    return others


def _regions(groups: Sequence[Sequence[str]], written: Sequence[str], scope: Scope) -> dict[Region, Expression]:
    """Those of the arrays that take up memory, with their addresses."""
    regions = {
        Region.of(name, scope.arrays[name].footprint, group, name in written): scope.arrays[name].address
        for group, names in enumerate(groups)
        for name in names
    }
    return {region: address for region, address in regions.items() if address and region.start != region.end}


def _first_overlap(regions: Mapping[Region, Expression]) -> Expression:
    """It depends only on the distances between the arrays, which come round again."""

    @functools.lru_cache(maxsize=256)
    def first(*distances: int) -> tuple[str, str] | None:
        return next(overlapping_pairs(list(regions), (0, *distances)), None)

    origin, *others = regions.values()
    return [first, *(["-", address, origin] for address in others)]


def culprits(groups: Sequence[Sequence[str]], written: Sequence[str], scope: Scope) -> Expression:
    """The names of two arrays for which an `apart` does not hold."""
    return _first_overlap(_regions(groups, written, scope))


def _apart(regions: Mapping[Region, Expression]) -> Expression:
    written = [region for region in regions if region.is_written]
    if not written or len({region.group for region in regions}) < 2:
        return True
    swept = [operator.not_, _first_overlap(regions)]
    if len(written) > FEW_WRITTEN:
        return swept
    read = [region for region in regions if not region.is_written]
    spans_meet = [
        [_within, ["-", regions[other], regions[one]], one.start - other.end + 1, one.end - other.start - 1]
        for one, other in (*itertools.combinations(written, 2), *itertools.product(written, read))
        if one.group != other.group
    ]
    return ["if", _balanced("or", spans_meet), swept, True]


def _size(symbol: str, scope: Scope) -> Expression:
    try:
        return scope.symbols.setdefault(symbol, fold(scope.sizes[symbol], scope))
    except KeyError:  # it is of no array, or of an output
        raise ValueError(f"no argument gives a value to the size `{symbol}`") from None


def _of_arrays(name: str, operands: Sequence[Any], scope: Scope) -> Expression:
    if name == "apart":
        return _apart(_regions(operands[0], operands[1], scope))
    array = scope.arrays[operands[0]]
    axes, itemsize = array.footprint
    match name:
        case "address":
            return array.address
        case "given":
            return array.is_given
        case "shape":
            return axes[operands[1]][0]
        case "stride":
            return axes[operands[1]][1] // itemsize
    start, end = array.footprint.span()
    return (end - start) // itemsize


def fold(expression: Expression, scope: Scope) -> Expression:
    """The value of `expression`, or what remains of it if it depends on slots."""
    if isinstance(expression, str):
        return scope.symbols[expression] if expression in scope.symbols else _size(expression, scope)
    if not isinstance(expression, list):
        return expression
    name, *operands = expression
    if name in ARRAY_OPERATORS:
        return _of_arrays(name, operands, scope)
    if name == "sm_count":
        return scope.sm_count
    if name in ("if", "and", "or"):
        condition, rest = fold(operands[0], scope), operands[1:]
        if not is_known(condition):
            return [name, condition, *(fold(operand, scope) for operand in rest)]
        if name == "if":
            return fold(rest[0] if condition else rest[1], scope)
        return fold(rest[0], scope) if bool(condition) == (name == "and") else condition
    function = name if callable(name) else INFIX.get(name) or FUNCTIONS[name]
    operands = [fold(operand, scope) for operand in operands]
    if all(map(is_known, operands)):
        try:
            return function(*operands)
        except ZeroDivisionError:
            pass  # it may stand in a branch that is never taken
    return [name if name in INFIX else function, *operands]


def to_function(folded: Expression) -> Callable[[list[Any]], Any]:
    """A Python function that computes what `fold` left, from the list of the slots' values."""
    body, constants = to_python(folded, "values[{}]".format)
    return _compiled(body, len(constants))(*constants)


def to_python(folded: Expression, slot_text: Callable[[int], str]) -> tuple[str, list[object]]:
    """Its text, and the constants that the text calls `c0`, `c1` and so on."""
    constants: list[object] = []

    def python(node: Expression) -> str:
        if type(node) is Slot:
            return "values" if node is ALL_VALUES else slot_text(node.index)
        if type(node) is not list:
            constants.append(node)
            return f"c{len(constants) - 1}"
        head, texts = node[0], [python(operand) for operand in node[1:]]
        if head == "if":
            return "({1} if {0} else {2})".format(*texts)
        if head is _within:
            return "({1} <= {0} <= {2})".format(*texts)
        if isinstance(head, str) and (head in INFIX or head in ("and", "or")):
            return f"({texts[0]} {head} {texts[1]})"
        return f"{python(head)}({', '.join(texts)})"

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
        case ["apart", groups, _]:
            return f"apart({'; '.join(map(', '.join, groups))})"
        case [name, *operands]:
            return f"{name}({', '.join(describe(node) for node in operands)})"
    return str(expression)
