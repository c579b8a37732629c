"""The operators, on scalars, composites, structs and tiles. Each is named for its primitive in the IR."""

from __future__ import annotations

import functools
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from tilec import ir
from tilec.frontend import fault
from tilec.warp.language.builtins.registry import builtin, require_block
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.arrays.slots import either, needs_slots
from tilec.warp.language.values.composites import Composite, combine
from tilec.warp.language.values.places import scalars_of
from tilec.warp.language.values.scalars import (
    all_hold,
    apply,
    choose,
    converted,
    describe,
    fits,
    is_scalar,
    lifted,
    reusable,
    truth,
    type_of,
)
from tilec.warp.language.values.structs import Struct, combine_fields
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import is_tracing, settled, trace

GROUP = "Operators"
BETWEEN_TILES = ("add", "sub", "bitand", "bitor", "bitxor")  # also those that change a tile in place
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
PRIMITIVE_OF: dict[Any, str] = {}  # for the builtins that are just one


def operate(primitive: str, *operands: Any) -> Any:
    if any(isinstance(operand, Tile) for operand in operands):
        return _on_tiles(primitive, operands)
    first = operands[0]
    if primitive in ("eq", "ne") and not is_scalar(first):
        return equal(*operands) if primitive == "eq" else ir.call("not", equal(*operands))
    if isinstance(first, Struct) and primitive in ("add", "sub"):
        return combine_fields(primitive, *operands)
    if isinstance(first, Composite) and len(operands) == 1:
        return first.map(functools.partial(apply, primitive))
    is_arithmetic = ir.PRIMITIVES[primitive].result is None
    if is_arithmetic and any(isinstance(operand, Composite) for operand in operands):
        return combine(primitive, *operands)
    return apply(primitive, *(_comparable(primitive, *operands) if primitive in COMPARISONS else operands))


def map_elements(function: Callable[..., Any], operands: tuple[Any, ...]) -> Tile:
    """Apply a function to matching elements of the tiles among `operands`; the others go to each call as they are."""
    shapes = list(dict.fromkeys(operand.shape for operand in operands if isinstance(operand, Tile)))
    if len(shapes) != 1:
        hint = "tiles do not broadcast by themselves; use wp.tile_broadcast"
        raise fault(ValueError, f"the tiles differ in shape: {' and '.join(map(str, shapes))}", hint=hint)
    fixed = [reusable(operand) for operand in operands]
    return Tile.computed(shapes[0], lambda *at: function(*(x.read(*at) if isinstance(x, Tile) else x for x in fixed)))


def update_tile(primitive: str, target: Tile, source: Any, scale: Any = None) -> None:
    """`target op= source`, or `scale * source`. Where `target` repeats an element, that one gets every update."""
    require_block("a tile operator")
    if not isinstance(source, Tile) or source.type != target.type:
        raise TypeError(f"cannot update {describe(target)} in place with {describe(source)}")
    if source.views != target.views or 0 in target.strides:
        source = source.apart_from(target)
    with trace().each_element(target.shape) as at:
        place, value = target.place(at), source.read(*at)
        value = value if scale is None else operate("mul", scale, value)
        if 0 in target.strides:
            place.update_atomically(primitive.removeprefix("bit"), value)
        else:
            place.write(operate(primitive, place.read(), value))


def _on_tiles(primitive: str, operands: tuple[Any, ...]) -> Tile:
    require_block("a tile operator")
    described = " and ".join(map(describe, operands))
    if primitive in BETWEEN_TILES:
        if not all(isinstance(operand, Tile) for operand in operands):
            hint = f"use wp.tile_map(wp.{primitive.replace('bit', 'bit_')}, tile, value)"
            raise fault(TypeError, f"`{primitive}` needs two tiles, not {described}", hint=hint)
    elif primitive in ("mul", "div"):
        if not any(operand.has_scalars if isinstance(operand, Tile) else is_scalar(operand) for operand in operands):
            raise TypeError(f"`{primitive}` of {described}: at least one element type must be scalar")
    elif primitive not in ("neg", "invert"):
        raise fault(TypeError, f"`{primitive}` cannot be applied to {described}", hint="use wp.tile_map")
    return map_elements(functools.partial(operate, primitive), operands)


def _comparable(primitive: str, left: Any, right: Any) -> tuple[Any, Any]:
    """Comparisons alone convert, and as C does: a float wins, then the wider, then the unsigned."""
    pair = lifted(left), lifted(right)
    if not all(map(is_scalar, pair)):
        return pair
    dtypes = [ir.as_expr(side).dtype for side in pair]
    if any(
        dtype.kind in ir.PRIMITIVES[primitive].kinds and all(fits(side, dtype) for side in pair) for dtype in dtypes
    ):
        return pair
    if not any(isinstance(side, ir.Expr) for side in pair):
        return +pair[0], +pair[1]
    promoted = (ir.f32 if dtype.is_float else ir.i32 for dtype in dtypes if dtype.size < 4)
    common = max((*dtypes, *promoted), key=lambda dtype: (dtype.is_float, dtype.size, dtype.kind == "uint"))
    return converted(pair[0], common), converted(pair[1], common)


def equal(left: Any, right: Any) -> ir.Expr:
    pairs = zip(scalars_of(left, type_of(left)), scalars_of(right, type_of(left)), strict=True)
    return all_hold(ir.call("eq", *pair) for pair in pairs)


def define(
    name: str, primitive: str, doc: str, group: str = GROUP, *, gradient: bool = True, parameters: str = ""
) -> None:
    """Register the builtin that applies a primitive. Each of its `parameters` is one letter."""
    arity = ir.PRIMITIVES[primitive].arity
    names = parameters or ("ab" if group == GROUP else "xy")[:arity]

    def function(*operands: Any, **named: Any) -> Any:
        operands += tuple(named.pop(key) for key in names[len(operands) :] if key in named)
        if named or len(operands) != arity:
            raise TypeError(f"{name}() takes {arity} argument(s): {', '.join(names)}")
        return operate(primitive, *operands)

    function.__doc__ = doc
    vars(function)["__signature__"] = Signature([Parameter(each, Parameter.POSITIONAL_OR_KEYWORD) for each in names])
    PRIMITIVE_OF[builtin(group, name=name, gradient=gradient)(function)] = primitive


define("add", "add", "`a + b`.")
define("sub", "sub", "`a - b`.")
define("mul", "mul", "`a * b`; for matrices and quaternions, their product.")
define("div", "div", "`a / b`. Integers give an integer, rounded toward zero.")
define("neg", "neg", "`-x`.", parameters="x")
define("mod", "rem", "`a % b`, with the sign of `a`.")
define("floordiv", "floordiv", "`a // b`, rounded down.", gradient=False)
define("bit_and", "bitand", "`a & b`.", gradient=False)
define("bit_or", "bitor", "`a | b`.", gradient=False)
define("bit_xor", "bitxor", "`a ^ b`.", gradient=False)
define("lshift", "shl", "`a << b`.", gradient=False)
define("rshift", "shr", "`a >> b`.", gradient=False)
define("invert", "invert", "`~a`.", gradient=False)


@builtin(GROUP, typed=False)
def where(cond: Any, value_if_true: Any, value_if_false: Any) -> Any:
    """One of two values of the same type. Both are evaluated."""
    cond = cond.exists if isinstance(cond, Array) else cond
    if is_scalar(value_if_true) or not is_tracing():
        return choose(cond, value_if_true, value_if_false)
    test = settled(truth(cond))
    if isinstance(value_if_true, Tile) and isinstance(value_if_false, Tile):
        with trace().naming(value_if_true.is_view or value_if_false.is_view):
            return map_elements(where, (test, value_if_true, value_if_false))
    if needs_slots(value_if_true) or needs_slots(value_if_false):
        return either(test, value_if_true, value_if_false)
    element = type_of(value_if_true)
    pairs = zip(scalars_of(value_if_true, element), scalars_of(value_if_false, element), strict=True)
    return element._assemble_(ir.select(test, *pair) for pair in pairs)


@builtin(GROUP, typed=False)
def select(cond: Any, value_if_false: Any, value_if_true: Any) -> Any:
    """The older form of `where`, with its choices in the other order."""
    return where(cond, value_if_true, value_if_false)
