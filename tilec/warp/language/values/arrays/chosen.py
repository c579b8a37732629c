"""An array that is picked at run time. Each access becomes a branch for each array that it may be.

    source = a if i < n else b          if i < n: x = a[j]
    x = source[j]                 =>    else:     x = b[j]

So the passes, the gradients and the tape see only parameters, and need to know nothing of this.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tilec import ir
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.arrays.array import Array, Change
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.trace import trace

T = TypeVar("T")


def branch(cases: Sequence[tuple[ir.Expr, T]], emit: Callable[[T], Any]) -> None:
    """Run `emit` on the first option whose test holds, or else on the last."""
    build, ((test, option), *others) = trace().build, cases
    if not others:
        emit(option)
        return
    with build.collect() as then:
        emit(option)
    with build.collect() as otherwise:
        branch(others, emit)
    build.emit(ir.If(test, tuple(then), tuple(otherwise)))


@dataclass(frozen=True)
class ChosenArray(Array):
    cases: tuple[tuple[ir.Expr, Array], ...] = field(kw_only=True)  # at most one test holds
    is_optional: bool = field(kw_only=True)  # perhaps none does, as in a field that was never assigned

    @staticmethod
    def of(cases: Sequence[tuple[ir.Expr, Array]], is_optional: bool) -> Array:
        _, first = cases[0]
        if len(cases) == 1 and not is_optional:
            return first
        return ChosenArray(first.dtype, (), (), cases=tuple(cases), is_optional=is_optional)

    @property
    def all_cases(self) -> tuple[tuple[ir.Expr, Array], ...]:
        """With an empty array for none."""
        _, first = self.cases[0]
        return (*self.cases, (ir.TRUE, first.emptied)) if self.is_optional else self.cases

    def _picked(self, number_of: Callable[[Any], Any]) -> ir.Expr:
        numbers = [(test, number_of(option)) for test, option in self.cases]
        if not all(isinstance(number, ir.Expr) for _, number in numbers):
            raise NotImplementedError("an array from wp.zeros() that is chosen at run time has no address")
        result = ir.const(0, numbers[0][1].dtype) if self.is_optional else numbers.pop()[1]
        for test, number in reversed(numbers):
            result = ir.select(test, number, result)
        return result

    @property
    def type(self) -> ArrayType:
        return self.cases[0][1].type

    @property
    def ndim(self) -> int:
        return self.type.ndim

    @property
    def shape(self) -> tuple[ir.Expr, ...]:
        return tuple(self._picked(lambda option, axis=axis: option.shape[axis]) for axis in range(self.ndim))  # type: ignore[misc]

    @property
    def strides(self) -> list[ir.Expr]:
        return [self._picked(lambda option, axis=axis: option.strides[axis]) for axis in range(self.ndim)]  # type: ignore[misc]

    @property
    def exists(self) -> ir.Expr:
        return self._picked(lambda option: option.exists)

    @property
    def ptr(self) -> ir.Expr:
        return self._picked(lambda option: option.ptr)

    @property
    def is_whole(self) -> bool:
        return False

    @property
    def form(self) -> Any:
        return tuple(option.form for _, option in self.cases), self.is_optional

    def require_parameter(self, user: str) -> None:
        raise NotImplementedError(f"{user} takes an array parameter, and not one that is chosen at run time")

    def rebuilt(self, change: Change) -> ChosenArray:
        return replace(self, cases=tuple((change(test), option.rebuilt(change)) for test, option in self.cases))

    def select(self, key: Any) -> Array | Place:
        cases: list[tuple[ir.Expr, Any]] = [(test, option.select(key)) for test, option in self.cases]
        return ChosenArray.of(cases, self.is_optional) if isinstance(cases[0][1], Array) else ChosenPlace.of(cases)


@dataclass(frozen=True)
class ChosenPlace(Place):
    cases: tuple[tuple[ir.Expr, Place], ...]

    @staticmethod
    def of(cases: Sequence[tuple[ir.Expr, Place]]) -> Place:
        _, first = cases[0]
        return first if len(cases) == 1 else ChosenPlace(first.element, (), tuple(cases))

    @property
    def is_private(self) -> bool:
        return all(place.is_private for _, place in self.cases)

    def _given_by(self, access: Callable[[Place], Any]) -> Any:
        result = Place.local("", self.element)
        branch(self.cases, lambda place: result.write(access(place)))
        return result.read()

    def read(self) -> Any:
        return self._given_by(lambda place: place.read())

    def write(self, value: Any) -> None:
        branch(self.cases, lambda place: place.write(value))

    def update_atomically(self, kind: str, *values: Any) -> Any:
        return self._given_by(lambda place: place.update_atomically(kind, *values))

    def component(self, key: Any) -> Place:
        return ChosenPlace.of([(test, place.component(key)) for test, place in self.cases])

    def attribute(self, name: str) -> Place:
        return ChosenPlace.of([(test, place.attribute(name)) for test, place in self.cases])
