"""Warp's rules for operators, calls, subscripts and names. A run-time scalar is simply the IR's expression."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from tilec import ir
from tilec.frontend import Arm, Dialect, Loop, Storage, current, fault
from tilec.warp.builtins import BUILTINS
from tilec.warp.builtins.operators import BETWEEN_TILES, operate, update_tile, where
from tilec.warp.builtins.tile_views import tile_assign, tile_slice_indexed
from tilec.warp.compiler import variables
from tilec.warp.compiler.static import Computed, Range, static
from tilec.warp.compiler.variables import ElementVariable, TileVariable, Variable
from tilec.warp.values import indexing
from tilec.warp.values.addressed import AddressedArray
from tilec.warp.values.arrays import Array
from tilec.warp.values.composites import Composite, conform, pick
from tilec.warp.values.descriptors import ArrayField
from tilec.warp.values.elements import Element, is_element_type
from tilec.warp.values.places import Place
from tilec.warp.values.scalars import (
    PYTHON_TYPES,
    SCALAR_TYPES,
    common_dtype,
    describe,
    is_scalar,
    known_integer,
    lifted,
    truth,
    type_of,
)
from tilec.warp.values.structs import Struct
from tilec.warp.values.tiles import Tile
from tilec.warp.values.trace import is_tracing, settled, trace, tracing

PRIMITIVE_OF = {
    "truediv": "div", "mod": "rem", "matmul": "mul",
    "and": "bitand", "or": "bitor", "xor": "bitxor", "lshift": "shl", "rshift": "shr",
}  # fmt: skip
ATOMIC_UPDATES = ("add", "sub", "and", "or", "xor")
STAND_INS: dict[Any, Any] = {
    **PYTHON_TYPES,
    **{function: BUILTINS.entries[function.__name__].value for function in (abs, len, max, min, pow, print, round)},
    range: Range.of,
}


CONTAINER_FUNCTIONS = (tuple, list, dict, slice, zip, enumerate, reversed, isinstance, type)


class Options(NamedTuple):
    """The options of a module that its code depends on."""

    max_unroll: int
    mode: str
    fast_math: bool
    fuse_fp: bool


class Adjoints:
    """`wp.adjoint[x]` is the gradient of the parameter `x`, inside a `@wp.func_grad`."""


def is_kernel_value(value: object) -> bool:
    return is_scalar(value) or isinstance(value, Element | Tile | Array)


class WarpDialect(Dialect):
    """Inside `wp.static` nothing is traced, and each hook falls back to Python's own meaning."""

    def __init__(self, options: Options) -> None:
        self.options, self.checks_assertions = options, options.mode == "debug"
        self.adjoints: dict[int, Place | Tile | Array] = {}  # by the identity of a parameter's value

    # Scalars.

    def wrap(self, expr: ir.Expr) -> Any:
        return expr

    def condition(self, value: Any) -> bool | ir.Expr:
        if not is_kernel_value(value) or not (is_tracing() or isinstance(value, ir.Expr)):
            return bool(value)
        test = truth(value)
        return bool(test.value) if isinstance(test, ir.Const) else test

    def select(self, condition: ir.Expr, if_true: Any, if_false: Any) -> Any:
        if isinstance(if_true, tuple):
            return tuple(self.select(condition, *pair) for pair in zip(if_true, if_false, strict=True))
        if isinstance(if_true, Array) and (chosen := variables.allocate("this", if_true)):
            chosen.store(if_false)
            with trace().build.when(condition):
                chosen.store(if_true)
            return chosen.load()
        return where(condition, if_true, if_false)

    def describe(self, value: Any) -> str:
        return describe(value)

    # Operators and calls.

    def operate(self, name: str, *operands: Any) -> Any:
        if not is_tracing():
            return super().operate(name, *map(static, operands))
        if not all(map(is_kernel_value, operands)):
            if name in ("eq", "ne"):  # in a kernel, `float` and `wp.float32` are one type
                operands = tuple(PYTHON_TYPES.get(side, side) if isinstance(side, type) else side for side in operands)
            if any(isinstance(operand, ir.Expr | Tile | Array) for operand in operands):
                raise TypeError(f"`{name}` cannot be applied to {' and '.join(map(describe, operands))}")
            return super().operate(name, *operands)
        if name == "pos" or (name == "neg" and type(operands[0]) is int):
            return super().operate(name, *operands) if name == "neg" else operands[0]
        result = operate(PRIMITIVE_OF.get(name, name), *operands)
        return Computed(result) if type(result) is int else result

    def operate_in_place(self, name: str, target: Any, value: Any) -> Any:
        primitive = PRIMITIVE_OF.get(name, name)
        if isinstance(target, Tile) and primitive in BETWEEN_TILES:
            update_tile(primitive, target, value)
            return target
        return self.operate(name, target, value)

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if callee is static:
            result = static(*args, **kwargs)
            return int(result) if isinstance(result, Computed) else lifted(result)
        if not is_tracing():
            return callee(*map(static, args), **kwargs)
        if callee is type and len(args) == 1 and is_scalar(args[0]):
            return type_of(args[0])
        if not callable(callee):
            raise TypeError(f"{describe(callee)} cannot be called")
        callee = STAND_INS.get(callee, callee)
        _check_callable_here(callee, [*args, *kwargs.values()])
        return callee(*args, **kwargs)

    def evaluating_arguments(self, callee: Any) -> AbstractContextManager[Any]:
        return tracing(None) if callee is static else nullcontext()

    def unpack(self, value: Any, count: int) -> Iterable[Any]:
        launch = trace() if is_tracing() else None
        if launch is None or not launch.coordinates or value is not launch.coordinates[0]:
            return super().unpack(value, count)
        launch.coordinates_used = max(launch.coordinates_used, count)
        return [*launch.coordinates, *[ir.const(0)] * count][:count]

    # Subscripts and attributes. With `place`, an element stays a `Place`.

    def _select(self, container: Any, index: Any) -> Any:
        if isinstance(container, Tile):
            is_gather = any(isinstance(entry, Tile) for entry in indexing.as_tuple(index))
            return tile_slice_indexed(container, index) if is_gather else container.select(index)
        if isinstance(container, Array):
            return container.select(index)
        if isinstance(container, Place):
            return container.component(index)
        if isinstance(container, Adjoints):
            if id(index) not in self.adjoints:
                raise TypeError("wp.adjoint[...] takes a float parameter of the @wp.func_grad that it stands in")
            return self.adjoints[id(index)]
        if is_scalar(container) or hasattr(container, "__tilec_view__"):
            raise TypeError(f"cannot index {describe(container)}")
        if isinstance(index, ir.Expr) and isinstance(container, tuple | list):
            if not isinstance(index, ir.Const) and all(map(is_scalar, container)):
                element = SCALAR_TYPES[common_dtype("indexing a tuple", tuple(map(lifted, container)))]
                position = indexing.wrapped(indexing.integer(index), len(container))
                return pick([conform(item, element) for item in container], position)
            index = known_integer(index, "the index into a tuple")
        return lifted(container[index])

    def get_item(self, container: Any, index: Any, place: bool = False) -> Any:
        if place and isinstance(container, Tile) and any(isinstance(entry, Tile) for entry in indexing.as_tuple(index)):
            raise ValueError("indexing with a tile gives a copy, which cannot be assigned to")
        selected = self._select(container, index)
        return selected.read() if isinstance(selected, Place) and not place else selected

    def set_item(self, container: Any, index: Any, value: Any) -> None:
        target = self.get_item(container, index, place=True)
        if not isinstance(target, Tile):
            return _as_place(target).write(value)
        if not isinstance(value, Tile) or value.shape != target.shape:
            raise ValueError(
                f"assigning to a view requires a tile of matching shape {target.shape}, not {describe(value)}"
            )
        tile_assign(target, value)

    def update_item(self, container: Any, index: Any, name: str, value: Any) -> None:
        target = self.get_item(container, index, place=True)
        if isinstance(target, Tile) and isinstance(container, Adjoints):
            self.operate_in_place(name, target, value)
        elif isinstance(target, Tile):
            hint = "give the view a name, and update that"
            raise fault(ValueError, "compound assignment to a tile view is not supported", hint=hint)
        else:
            self._update(_as_place(target), name, value)

    def get_attribute(self, owner: Any, attribute: str, place: bool = False) -> Any:
        if isinstance(owner, Place):
            selected = owner.attribute(attribute)
            return AddressedArray.of(selected.read()) if issubclass(selected.element, ArrayField) else selected
        if isinstance(owner, Composite | ir.Expr) and attribute == "dtype":
            return SCALAR_TYPES[type_of(owner)._parts_[0].dtype]
        if isinstance(owner, ir.Expr):
            raise AttributeError(f"a {describe(owner)} has no attribute `{attribute}`")
        value = lifted(getattr(owner, attribute))
        return AddressedArray.of(value) if isinstance(value, ArrayField) and is_tracing() else value

    def set_attribute(self, owner: Any, attribute: str, value: Any) -> None:
        _as_place(owner).attribute(attribute).write(value)

    def update_attribute(self, owner: Any, attribute: str, name: str, value: Any) -> None:
        self._update(_as_place(owner).attribute(attribute), name, value)

    def _update(self, place: Place, name: str, value: Any) -> None:
        """In an array or a tile, `+=`, `-=` and the bitwise updates are atomic."""
        if name in ("and", "or", "xor") and issubclass(place.element, Struct):
            raise TypeError(f"bitwise inplace operators do not apply to the Warp struct {place.element.__name__}")
        if name in ATOMIC_UPDATES and not place.is_private:
            place.update_atomically(name, value)
        else:
            place.write(self.operate(name, place.read(), value))

    # Names.

    def read(self, held: Any, place: bool = False) -> Any:
        if not is_tracing():
            if isinstance(held, ElementVariable):
                raise ValueError(f"`{held.name}` changes at run time, so wp.static() cannot read it")
            return held.value if isinstance(held, ir.Const) else super().read(held)
        return held.place if place and isinstance(held, ElementVariable) else lifted(super().read(held))

    def bind(self, name: str, value: Any, held: Any) -> Any:
        frame = current().frame
        if not is_tracing():
            return value
        if isinstance(held, Variable) and frame.level > held.level:
            held.store(value)
            return held
        if isinstance(value, Tile) and value is self.read(held if isinstance(held, Tile | TileVariable) else None):
            return held
        return variables.holding(name, value, frame.function)

    def settle(self, value: Any, name: str = "") -> Any:
        if isinstance(value, Tile) and value.is_named and not value.is_view:
            return value.copy()
        if type(value) is tuple:
            return tuple(map(self.settle, value))
        return settled(value, name) if isinstance(value, ir.Expr) else value

    def storage(self, name: str, like: Any) -> Storage | None:
        return variables.allocate(name, like)

    # Run-time control flow.

    def iterate(self, iterable: Any, node: ast.For) -> Loop | Iterable[Any]:
        if isinstance(iterable, Range):
            passes = iterable.unrolled(node, self.options.max_unroll)
            return iterable if passes is None else passes
        if isinstance(iterable, Tile | Array) or is_scalar(iterable):
            raise fault(TypeError, f"cannot loop over {describe(iterable)}", hint="loop over a range")
        return iterable  # type: ignore[no-any-return]

    def carry(self, name: str, held: Any, *, rebound: bool, loop: bool) -> Any:
        frame = current().frame
        if rebound and isinstance(held := variables.carried(name, held, frame.function), Variable):
            held.level = min(held.level, frame.level)
        return held

    def merge(self, name: str, arms: Sequence[Arm]) -> Any:
        # A typed value decides the type of the variable, wherever the other arms hold literals.
        return super().merge(name, sorted(arms, key=lambda arm: isinstance(arm.held, int | float)))


def _check_callable_here(callee: Any, arguments: list[Any]) -> None:
    """Plain Python runs while the kernel is compiled, so it can be given only what is known by then."""
    module, name = getattr(callee, "__module__", None) or "", getattr(callee, "__name__", "this")
    if module.startswith("tilec.warp.host"):
        raise fault(
            TypeError,
            f"wp.{name}() is for the host, and a kernel cannot call it",
            hint="pass its result as an argument",
        )
    is_ours = module.startswith("tilec.") or is_element_type(callee) or callee in CONTAINER_FUNCTIONS
    is_ours = is_ours or (name in BUILTINS.entries and BUILTINS.entries[name].value is callee)
    if not is_ours and _depends_on_run_time(arguments):
        hint = "use a function of wp, or decorate your own with @wp.func"
        raise fault(TypeError, f"`{name}` is plain Python, so it cannot take run-time values", hint=hint)


def _depends_on_run_time(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(_depends_on_run_time, value))
    return isinstance(value, ir.Expr | Tile | Array | Element) and not isinstance(value, int | float)


def _as_place(target: Any) -> Place:
    if isinstance(target, Struct) and variables.holds_array(target):
        raise NotImplementedError("a struct that holds an array parameter cannot be changed")
    if not isinstance(target, Place):
        raise TypeError(
            f"cannot assign to {describe(target)} here: only to a variable, or an element of an array or tile"
        )
    return target
