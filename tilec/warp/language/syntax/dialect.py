"""Warp's rules for operators, calls and names. A run-time scalar is simply the IR's expression."""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from tilec import ir
from tilec.frontend import Arm, Loop, Storage, current, fault
from tilec.frontend.dialect import PRIMITIVE_OF as USUAL_PRIMITIVES
from tilec.frontend.evaluator.control import MAX_UNROLL
from tilec.frontend.scope import UNBOUND, Unavailable
from tilec.warp.language.builtins.operators import BETWEEN_TILES, operate, select, update_tile, where
from tilec.warp.language.syntax import variables
from tilec.warp.language.syntax.callees import BARE_NAMES, check_callable_here, for_each_choice, is_builtin, stand_in
from tilec.warp.language.syntax.operators import users_operator
from tilec.warp.language.syntax.procedures import is_keeping
from tilec.warp.language.syntax.references import changed_parameters
from tilec.warp.language.syntax.states import as_state, is_draw
from tilec.warp.language.syntax.static import Range, Search, static
from tilec.warp.language.syntax.subscripts import Subscripts
from tilec.warp.language.syntax.variables import ElementVariable, LateVariable, TileVariable, TupleVariable, Variable
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.arrays.local import LocalPointer
from tilec.warp.language.values.arrays.slots import either
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.elements import Element, scalar_dtypes
from tilec.warp.language.values.jets import has_jets, lift
from tilec.warp.language.values.literals import Integer, counting, is_plain, marked
from tilec.warp.language.values.scalars import PYTHON_TYPES, Scalar, bool_, describe, is_scalar, lifted, truth, type_of
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import Again, is_tracing, settled, trace, tracing

PRIMITIVE_OF = USUAL_PRIMITIVES | {"mod": "rem", "matmul": "mul"}


class Options(NamedTuple):
    """The options of a module that its code depends on."""

    max_unroll: int
    mode: str
    fast_math: bool
    fuse_fp: bool


def is_kernel_value(value: object) -> bool:
    return is_scalar(value) or isinstance(value, Element | Tile | Array)


def _call_builtin(callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if is_draw(callee):
        args, kwargs = list(map(as_state, args)), {name: as_state(value) for name, value in kwargs.items()}
    return counting(callee, *args, **kwargs)


def _is_arithmetic(callee: Any, arguments: list[Any]) -> bool:
    """Whether it works on the values of jets. To arrays and tiles a jet is a struct like any other."""
    if isinstance(callee, type):
        return issubclass(callee, Scalar | Composite)
    has_memory = any(isinstance(each, Array | Tile) for each in arguments)
    return is_builtin(callee) and not has_memory and not callee.__name__.startswith("tile")


class WarpDialect(Subscripts):
    """Inside `wp.static` nothing is traced, and each hook falls back to Python's own meaning."""

    builtins = BARE_NAMES

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options, self.checks_assertions = options, options.mode == "debug"
        self.open_control: list[ast.AST] = []  # the branches and loops around this point

    # Scalars.

    def wrap(self, expr: ir.Expr) -> Any:
        return expr

    def is_same(self, left: Any, right: Any) -> bool:
        if right is None and isinstance(left, Array) and len(current().frames) == 1:
            message = "a kernel's array is never None, even if it is launched with None"
            raise fault(TypeError, message, hint="test the array itself, as in `if not a:`")
        return left is right

    def condition(self, value: Any) -> bool | ir.Expr:
        if not is_kernel_value(value) or not (is_tracing() or isinstance(value, ir.Expr)):
            return bool(value)
        test = value.exists if isinstance(value, Array) else truth(value)
        return bool(test.value) if isinstance(test, ir.Const) else test

    def select(self, condition: ir.Expr, if_true: Any, if_false: Any) -> Any:
        if isinstance(if_true, tuple):
            return tuple(self.select(condition, *pair) for pair in zip(if_true, if_false, strict=True))
        if if_true is None and if_false is None:
            return None
        if isinstance(if_true, Array):
            return either(condition, if_true, if_false)
        tiles = [choice for choice in (if_true, if_false) if isinstance(choice, Tile)]
        if not tiles or any(tile.is_view for tile in tiles) or not any(tile.is_named for tile in tiles):
            return where(condition, if_true, if_false)
        with trace().naming(is_same=True):
            return where(condition, if_true, if_false)

    def describe(self, value: Any) -> str:
        return describe(value)

    # Operators and calls.

    def operate(self, name: str, *operands: Any) -> Any:
        if not is_tracing():
            return super().operate(name, *map(static, operands))
        if any(isinstance(operand, LocalPointer) for operand in operands) and name in ("add", "sub"):
            return (
                operands[1] + operands[0]
                if name == "add" and is_scalar(operands[0])
                else super().operate(name, *operands)
            )
        if not all(map(is_kernel_value, operands)):
            if name in ("eq", "ne"):  # in a kernel, `float` and `wp.float32` are one type
                operands = tuple(PYTHON_TYPES.get(side, side) if isinstance(side, type) else side for side in operands)
            if any(isinstance(operand, ir.Expr | Tile | Array) for operand in operands):
                raise TypeError(f"`{name}` cannot be applied to {' and '.join(map(describe, operands))}")
            return super().operate(name, *operands)
        if overload := users_operator(name, operands):
            return overload(*operands)
        if has_jets(operands):
            return lift(functools.partial(self.operate, name), operands, {})
        if name == "pos":
            return operands[0]
        if name == "neg" and is_plain(operands[0]):
            return counting(operator.neg, *operands)
        result = counting(operate, PRIMITIVE_OF.get(name, name), *operands)
        return marked(result, is_computed=True) if type(result) in (int, Integer) else result

    def operate_in_place(self, name: str, target: Any, value: Any) -> Any:
        primitive = PRIMITIVE_OF.get(name, name)
        if isinstance(target, Tile) and primitive in BETWEEN_TILES:
            update_tile(primitive, target, value)
            return target
        return self.operate(name, target, value)

    def call(self, callee: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if callee is static:
            result = static(*args, **kwargs)
            is_computed = isinstance(result, Integer) and result.is_computed and not result.division
            return int(result) if is_computed else lifted(result)
        if not is_tracing():
            return callee(*map(static, args), **kwargs)
        if callee is type and len(args) == 1 and is_scalar(args[0]):
            return type_of(args[0])
        if callee is type and len(args) == 1 and isinstance(args[0], Array | Tile):
            return args[0].type
        if callee in (bool, bool_) and len(args) == 1 and isinstance(args[0], Array):
            return args[0].exists
        if not callable(callee):
            raise TypeError(f"{describe(callee)} cannot be called")
        callee = stand_in(callee)
        check_callable_here(callee, given := [*args, *kwargs.values()])
        if has_jets(given) and _is_arithmetic(callee, given):
            return lift(callee, args, kwargs)
        if callee is where or callee is select:  # they take a chosen array as it is
            return counting(callee, *args, **kwargs)
        return for_each_choice(_call_builtin, callee, args, kwargs) if is_builtin(callee) else callee(*args, **kwargs)

    def changed_parameters(self, callee: Any) -> Collection[int | str]:
        return changed_parameters(callee) if is_tracing() else ()

    def is_new_function(self, result: Any) -> bool:
        return not is_tracing() and hasattr(type(result), "resolve")  # a `UserFunction`

    def evaluating_arguments(self, callee: Any) -> AbstractContextManager[Any]:
        return tracing(None) if callee is static else nullcontext()

    def unpack(self, value: Any, count: int) -> Iterable[Any]:
        launch = trace() if is_tracing() else None
        if launch is None or not launch.coordinates or value is not launch.coordinates[0]:
            return super().unpack(value, count)
        launch.coordinates_used = max(launch.coordinates_used, count)
        return [*launch.coordinates, *[ir.const(0)] * count][:count]

    # Names.

    def note_read(self, name: str, held: Any) -> None:
        """A name that a jump left behind in a loop is declared before that loop, when the kernel is evaluated again."""
        if isinstance(held, Unavailable) and held.loop and is_tracing() and (known := trace().remembered) is not None:
            declared = known.setdefault(held.loop, [])
            if name not in declared:
                declared.append(name)
                trace().is_stale = True
                raise Again

    def read(self, held: Any, place: bool = False) -> Any:
        held = held.variable or held if isinstance(held, LateVariable) else held
        if not is_tracing():
            if isinstance(held, ElementVariable | TupleVariable):
                raise ValueError(f"`{held.name}` changes at run time, so wp.static() cannot read it")
            return held.value if isinstance(held, ir.Const) else super().read(held)
        return held.place if place and isinstance(held, ElementVariable) else lifted(super().read(held))

    def bind(self, name: str, value: Any, held: Any) -> Any:
        frame = current().frame
        if not is_tracing():
            return value
        if isinstance(held, Variable) and frame.level > held.level:
            held.rebind(value) if isinstance(held, TileVariable) else held.store(value)
            return held
        if isinstance(value, Tile) and value is self.read(held if isinstance(held, Tile | TileVariable) else None):
            return held
        return variables.holding(name, value, frame.function)

    def settle(self, value: Any, name: str = "") -> Any:
        if isinstance(value, Tile):
            return variables.unshared(value)
        if type(value) is tuple:
            return tuple(map(self.settle, value))
        return settled(value, name) if isinstance(value, ir.Expr) else variables.own_copy(value)

    def storage(self, name: str, like: Any) -> Storage | None:
        return variables.allocate_for(name, like, current().frame.function)

    # Run-time control flow.

    def iterate(self, iterable: Any, node: ast.For) -> Loop | Iterable[Any]:
        if isinstance(iterable, Range):
            counts = iterable.unrolled(node, self.options.max_unroll)
            if counts and is_keeping() and (search := Search.of_loop(node, counts, current().frame.function)):
                return search
            if counts is None:
                return iterable
            return [marked(count, is_counter=True) for count in counts[: MAX_UNROLL + 1]]  # one more is an error
        if isinstance(iterable, Tile | Array) or is_scalar(iterable):
            raise fault(TypeError, f"cannot loop over {describe(iterable)}", hint="loop over a range")
        return iterable  # type: ignore[no-any-return]

    @contextmanager
    def controlling(self, node: ast.AST, loop: Loop | None = None) -> Iterator[None]:
        self.open_control.append(node)
        frame = current().frame
        for name in (trace().remembered or {}).get(node, ()) if is_tracing() else ():
            if frame.held(name) is UNBOUND:
                frame.scope.names[name] = LateVariable(name, frame.build.blocks[-1])
        yield
        self.open_control.pop()

    def carry(self, name: str, held: Any, *, rebound: bool, loop: bool) -> Any:
        frame = current().frame
        held = variables.carried(name, held, frame.function, self.open_control[-1]) if rebound else held
        if rebound and isinstance(held, Variable):
            held.level = min(held.level, frame.level)
        if rebound and loop and isinstance(held, Variable):
            held.repeat()
        return held

    def default_result(self, storage: Any) -> Any:
        if isinstance(storage, tuple):
            items = tuple(map(self.default_result, storage))
            return None if any(item is None for item in items) else items
        if not isinstance(storage, ElementVariable):
            return None
        element = storage.place.element
        return element._assemble_(ir.const(0, dtype) for dtype in scalar_dtypes(element))

    def merge(self, name: str, arms: Sequence[Arm]) -> Any:
        # A typed value decides the type of the variable, wherever the other arms hold literals.
        return super().merge(name, sorted(arms, key=lambda arm: isinstance(arm.held, int | float)))
