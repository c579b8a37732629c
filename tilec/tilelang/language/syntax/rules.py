"""What Python's statements mean in TileLang.

Assigning a name that holds a variable stores to it. Any other run-time value makes a binding, which is evaluated there
and then. `control.py` takes bindings across branches and loops.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.frontend import Loop, Storage, current, known
from tilec.tilelang.language.builtins.maths import PYTHON_STAND_INS
from tilec.tilelang.language.builtins.structure.loops import Serial, python_range
from tilec.tilelang.language.syntax.control import ControlFlow
from tilec.tilelang.language.values.parameters import Undeclared, declare, is_run_time
from tilec.tilelang.language.values.scalars import Scalar, Symbol
from tilec.tilelang.language.values.tensors import Region, Tensor, Variable
from tilec.tilelang.language.values.trace import builder, trace
from tilec.tilelang.language.values.vectors import Vector, VectorVariable, lanewise


class TileLang(ControlFlow):
    builtins = {"range": python_range, **PYTHON_STAND_INS}  # noqa: RUF012
    early_return = False
    endless_loops = False
    targets_shadow = True
    logic_picks_operands = True

    def expr(self, value: Any) -> ir.Expr:
        if isinstance(value, Undeclared):
            value.refuse()
        return super().expr(value)

    def condition(self, value: Any) -> bool | ir.Expr:
        if isinstance(value, Region):
            raise TypeError("a slice has no truth value; use T.any_of or T.all_of")
        return super().condition(value)

    def select(self, condition: ir.Expr, if_true: Any, if_false: Any) -> Any:
        choose = functools.partial(super().select, condition)
        return (lanewise(choose) if isinstance(if_true, Vector) or isinstance(if_false, Vector) else choose)(
            if_true, if_false
        )

    def unpack(self, value: Any, count: int) -> Iterable[Any]:
        return [value] if isinstance(value, Symbol) and count == 1 else super().unpack(value, count)

    # A variable that is kept in a container or an attribute is read and assigned as one that a name holds.

    def get_item(self, container: Any, index: Any, place: bool = False) -> Any:
        return self.read(container[index])

    def get_attribute(self, owner: Any, attribute: str, place: bool = False) -> Any:
        return self.read(getattr(owner, attribute))

    def set_item(self, container: Any, index: Any, value: Any) -> None:
        is_kept = isinstance(container, list) or (isinstance(container, dict) and index in container)
        if not (is_kept and _stored(container[index], value)):
            container[index] = value

    def check_operand(self, container: Any, emitted: ir.Block) -> None:
        written = {access.buffer for access in ir.accesses_in(emitted) if access.writes}
        if isinstance(container, Tensor) and container.buffer in written:
            message = f"the right side stores to `{container.name}`, which Python reads before it and TileLang after it"
            hint = "give the right side a name first; or, to use the element's old value, give that a name first"
            raise CompileError(message, hint=hint)

    def set_attribute(self, owner: Any, attribute: str, value: Any) -> None:
        if not _stored(getattr(owner, attribute, None), value):
            setattr(owner, attribute, value)

    def bind(self, name: str, value: Any, held: Any) -> Any:
        if isinstance(value, VectorVariable):
            return value
        if isinstance(value, Variable | Tensor):
            buffer = (value.tensor if isinstance(value, Variable) else value).buffer
            buffer.name = buffer.name or name
            return value
        return super().bind(name, value, held)

    def settle(self, value: Any, name: str = "") -> Any:
        if isinstance(value, Region):
            extents = tuple(extent if isinstance(extent, int) else self._snapshot(extent) for extent in value.extents)
            return replace(value, starts=tuple(map(self._snapshot, value.starts)), extents=extents)
        if isinstance(value, Vector) and not isinstance(value, Storage):
            return Vector(self.settle(lane, name) for lane in value.lanes)
        if isinstance(value, Variable) or (isinstance(value, Symbol) and value.name):
            return value
        if not isinstance(value, Scalar):
            return super().settle(value, name)
        if value.expr.dtype is ir.i32 and known(value) is not None:
            return known(value)
        if trace().launch is None and not isinstance(value, Symbol) and not ir.find(value.expr, ir.Load):
            return value  # a size, which the launcher may have to compute
        settled = super().settle(value, name)
        if isinstance(settled, Symbol) and settled.expr is not value.expr:
            trace().algebra.define(settled.expr, value.expr)
        return settled

    def _snapshot(self, expr: ir.Expr) -> ir.Expr:
        return builder().let(expr) if ir.find(expr, ir.Load) else expr

    def annotate(self, name: str, annotation: Any, held: Any) -> Any:
        state = trace()
        if len(current().frames) > 1 or name not in state.undeclared or not is_run_time(annotation):
            return held
        if state.launch or current().frame.level:
            raise TypeError(f"`{name}` must be declared before the first T.Kernel, and outside run-time control flow")
        state.undeclared.remove(name)
        state.params[name] = declare(name, annotation, builder().location)
        return state.params[name]

    def iterate(self, iterable: Any, node: ast.For) -> Loop | Iterable[Any]:
        if isinstance(iterable, Serial) and trace().launch is None and iterable.is_constant:
            return iter(iterable)  # around kernels, which are launched one by one
        return super().iterate(iterable, node)

    def assertion(self, condition: ir.Expr, message: Any) -> None:
        if trace().launch or current().frame.level:
            return super().assertion(condition, message)
        with current().emitting_into(trace().checks):
            super().assertion(condition, message)


def _stored(held: Any, value: Any) -> bool:
    if is_store := isinstance(held, Variable) and not isinstance(value, Variable):
        held.store(value)
    return is_store
