"""`wp.JetSpace` and `wp.JetSpace2`: the jet types of one width, and the functions that make their values."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from tilec import ir
from tilec.autodiff.tangents import terms
from tilec.warp.language.builtins.vectors import length_sq, matrix_from_cols
from tilec.warp.language.values.composites import Composite, composite_type, shaped_type
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.jets import Jet, Space, has_jets, jet_type, lift
from tilec.warp.language.values.places import scalars_of
from tilec.warp.language.values.rotations import Quaternion
from tilec.warp.language.values.scalars import SCALAR_TYPES, element_type, reusable, scalar_dtype

_SHAPES = {"scalar": (), "vec2": (2,), "vec3": (3,), "mat22": (2, 2), "mat33": (3, 3), "mat32": (3, 2), "mat23": (2, 3)}
_SERIES_TERMS = 9  # below an angle of 1 they reach float64's precision, in the second derivative too


def JetSpace(slots: Any, dtype: Any = None, *, width: int | None = None) -> SimpleNamespace:
    """Jets with a gradient. `slots` is a number of scalar inputs, or their types. `width` counts the directions."""
    return _namespace(slots, dtype, width, order=1)


def JetSpace2(slots: Any, dtype: Any = None) -> SimpleNamespace:
    """Jets with a gradient and a Hessian."""
    return _namespace(slots, dtype, None, order=2)


def _slot_types(slots: Any, dtype: Any) -> tuple[tuple[ElementType, ...], ir.DType]:
    given = [float] * slots if isinstance(slots, int) else slots if isinstance(slots, Sequence) else [slots]
    dtypes = {element_type(kind)._parts_[0].dtype for kind in (*given, dtype) if kind not in (float, None)}
    dtypes = (dtypes | {scalar_dtype(float)}) if dtype is float or not dtypes else dtypes
    if not given:
        raise ValueError("a jet space needs at least one slot")
    if len(dtypes) > 1 or not (scalar := dtypes.pop()).is_float:
        raise TypeError("the slots of a jet space must have one floating-point type")
    return tuple(SCALAR_TYPES[scalar] if kind is float else element_type(kind) for kind in given), scalar


def _namespace(given: Any, given_dtype: Any, width: int | None, order: int) -> SimpleNamespace:
    slots, dtype = _slot_types(given, given_dtype)
    components = sum(slot._parts_[0].size for slot in slots)
    if (space := Space(components if width is None else width, order)).width < 1:
        raise ValueError("a jet needs at least one direction")
    plain = {name: shaped_type(shape, dtype) for name, shape in _SHAPES.items()}
    plain["quat"] = composite_type(Quaternion, (4,), dtype)
    scalar = plain["scalar"]

    def type_for(kind: Any) -> type[Jet]:
        if (element := scalar if kind is float else element_type(kind))._parts_[0].dtype is not dtype:
            raise TypeError(f"these jets are of {dtype.name}, and {element.__name__} is not")
        return jet_type(space, element)  # type: ignore[arg-type]

    def grad_type(kind: Any) -> ElementType:
        return type_for(kind)._fields_["grad"]

    def variable(x: Any, direction: Any) -> Jet:
        return _jet(space, scalar, x, [[ir.cast(ir.call("eq", direction, q), dtype) for q in range(space.width)]])

    def with_grad(x: Any, grad: Any) -> Jet:
        return _jet(space, scalar, x, [scalars_of(grad, shaped_type((space.width,), dtype))])

    def seed(*values: Any) -> Any:
        if space.width != components:
            raise TypeError(f"{space.width} directions cannot seed {components} components; use directional()")
        units = ([ir.const(int(q == n), dtype) for q in range(components)] for n in range(components))
        return _jets(space, slots, values, [[next(units) for _ in range(slot._parts_[0].size)] for slot in slots])

    def directional(*arguments: Any) -> Any:
        if len(arguments) != (count := len(slots)) * (1 + space.width):
            raise TypeError(f"directional() takes {count} value(s), and {space.width} direction(s) for each")
        along = ([scalars_of(each, slot) for each in arguments[count + n :: count]] for n, slot in enumerate(slots))
        return _jets(space, slots, arguments[:count], [list(zip(*columns, strict=True)) for columns in along])

    names: dict[str, Any] = {"width": space.width, "dtype": scalar, "slots": slots, "slot_components": components}
    names |= {"jet_type": type_for, "grad_type": grad_type, "variable": variable, "with_grad": with_grad}
    names |= {"seed": seed, "directional": directional, "constant": _constant(space, scalar)}
    names |= {"perp": _lifted(_perp), "cross2": _lifted(_cross2), "exp_map": _lifted(_exp_map)}
    for name, kind in plain.items():
        names |= {name: type_for(kind), f"native_{name}": kind, f"constant_{name}": _constant(space, kind)}
        names |= {f"{field}_type_{name}": own for field, own in type_for(kind)._fields_.items()}
        names[f"make_{name}"] = _lifted(matrix_from_cols if name.startswith("mat") else kind)
    return SimpleNamespace(**names)


def _jet(space: Space, kind: ElementType, value: Any, gradients: Sequence[Sequence[ir.Expr]]) -> Jet:
    """The second derivatives are zero, and so are the gradients that are left out."""
    zeros = [ir.const(0, kind._parts_[0].dtype)] * len(terms(*space))
    scalars = scalars_of(value, kind)
    tangents = [[*gradient, *zeros[len(gradient) :]] for gradient in gradients or [()] * len(scalars)]
    return jet_type(space, kind)._of_(list(zip(map(reusable, scalars), tangents, strict=True)))  # type: ignore[arg-type]


def _jets(space: Space, slots: Sequence[ElementType], values: Sequence[Any], gradients: Sequence[Any]) -> Any:
    if len(values) != len(slots):
        raise TypeError(f"this jet space has {len(slots)} slot(s), but got {len(values)} value(s)")
    jets = tuple(map(functools.partial(_jet, space), slots, values, gradients))
    return jets if len(jets) > 1 else jets[0]


def _constant(space: Space, kind: ElementType) -> Callable[[Any], Jet]:
    return lambda x: _jet(space, kind, x, ())


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: lift(function, args, {}) if has_jets(args) else function(*args)


def _perp(v: Composite) -> Composite:
    return type(v)(-v[1], v[0])


def _cross2(a: Composite, b: Composite) -> Any:
    return a[0] * b[1] - a[1] * b[0]


def _exp_map(v: Composite) -> Composite:
    """The rotation by the length of `v` about it. Near zero it is a series in the square, which is smooth there."""
    square = reusable(length_sq(v))
    is_small = reusable(square < 1)
    angle = reusable(ir.call("sqrt", ir.select(is_small, 1, square)))

    def series(first: int) -> Any:
        total: Any = 0
        for n in reversed(range(_SERIES_TERMS)):
            total = total * square + (-1) ** n / (2 ** (2 * n + first) * math.factorial(2 * n + first))
        return total

    scale = ir.select(is_small, series(1), ir.call("sin", angle * 0.5) / angle)
    real = ir.select(is_small, series(0), ir.call("cos", angle * 0.5))
    return composite_type(Quaternion, (4,), v._dtype_)(*(v * scale), real)
