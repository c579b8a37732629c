"""What a name holds where the ways through run-time control flow meet.

    sign = 1.0
    if A[i] < 0:        After the branch `sign` is *undecided*, between 1.0 and -1.0. That costs nothing until it is
        sign = -1.0     read. Then the `Plan` learns that this branch must keep `sign` in a variable, and the
    B[i] = sign         function is evaluated again.

So a kernel that never reads such a name has no variables but its own, and a variable's type fits all of its values.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tilec import ir
from tilec.diagnostics import CompileError, Location
from tilec.frontend import UNBOUND, Storage, Unavailable, is_scalar, known
from tilec.tilelang.language.values.parameters import Argument
from tilec.tilelang.language.values.scalars import ARITHMETIC, Scalar, convert, describe, is_typed_float, wrap
from tilec.tilelang.language.values.tensors import Region, Tensor
from tilec.tilelang.language.values.trace import builder, trace

Types: TypeAlias = "ir.DType | tuple[Types, ...]"  # of a scalar, or of a tuple of them
Places: TypeAlias = "ir.View | tuple[Places, ...]"


def is_symbolic(value: Any) -> bool:
    if isinstance(value, tuple | list):
        return any(map(is_symbolic, value))
    return isinstance(value, Tensor | Region | Storage) or (isinstance(value, Scalar) and known(value) is None)


def ended(name: str) -> Unavailable:
    hint = f"to read `{name}` after a loop or branch, give it a value before it, or declare it with T.alloc_var(dtype)"
    return Unavailable(f"`{name}` was bound in a block that has ended", hint)


def end_bindings(names: dict[str, Any], before: Mapping[str, Any], but: type | tuple[type, ...] = ()) -> None:
    """At the end of a `with`: the run-time values that it has bound are gone, apart from those of the types `but`."""
    for name, held in names.items():
        if held is not before.get(name) and is_symbolic(held) and not isinstance(held, but):
            names[name] = ended(name)


class Junction(NamedTuple):
    """A name at a statement, which either chooses between its values or carries it round."""

    statement: Location
    name: str
    carried_from: Types | None = None  # the type that it has before a loop, which may differ between calls of a macro


@dataclass(frozen=True, eq=False)
class Undecided(Unavailable):
    values: tuple[Any, ...] = ()
    junctions: tuple[Junction, ...] = ()  # where variables would decide it; nowhere if they can't


class Again(BaseException):
    """The plan has grown, so the evaluation must start afresh. `refusal` is for when it can't."""

    def __init__(self, refusal: CompileError) -> None:
        self.refusal = refusal


@dataclass
class Plan:
    """What earlier evaluations of a function have found that it needs."""

    types: dict[Junction, Types] = field(default_factory=dict)  # of the variables
    threads: dict[int, dict[int, int]] = field(default_factory=dict)  # that a kernel's body sets, by number and axis

    def extend(self, junctions: Sequence[Junction], values: Sequence[Any]) -> bool:
        """Make room for these values, and say if that changed anything."""
        before = dict(self.types)
        for junction in junctions:
            earlier = [_example(self.types[junction])] if junction in self.types else []
            self.types[junction] = common_type([*earlier, *values]) or self.types[junction]
        return self.types != before


def alternatives(values: Sequence[Any]) -> list[Any]:
    return [each for value in values for each in (value.values if isinstance(value, Undecided) else [value])]


def undecided(name: str, values: Sequence[Any], junction: Junction | None) -> Undecided:
    """What a name holds that may hold any of these values."""
    choices, inner = alternatives(values), [value for value in values if isinstance(value, Undecided)]
    if junction and common_type(choices) and all(value.junctions for value in inner):
        reason, junctions = ended(name), (junction, *(each for value in inner for each in value.junctions))
        return Undecided(reason.message, reason.hint, values=tuple(choices), junctions=tuple(dict.fromkeys(junctions)))
    if any(choice is UNBOUND or isinstance(choice, Unavailable) for choice in choices) or len(choices) == 1:
        reason = ended(name)
    elif common_type(choices):
        hint = "collect the iterations' values in a tile, with T.reduce_sum, T.reduce_max or an atomic"
        reason = Unavailable(f"`{name}` was bound in T.Parallel, whose iterations have no order", hint)
    else:
        reason = Unavailable(f"what `{name}` holds here depends on run-time control flow", cannot_vary(choices))
    return Undecided(reason.message, reason.hint, values=tuple(choices))


def cannot_vary(values: Sequence[Any]) -> str:
    """A hint for values that no variable can hold."""
    if any(isinstance(value, Tensor | Region) for value in values):
        return (
            "a name can't stand for different tiles at run time: index one tile, as `tiles[k % 2, i]`, "
            "or unroll the loop, as `for k in list(range(n))`; or give the second tile a name of its own"
        )
    if any(value is UNBOUND or isinstance(value, Unavailable) for value in values):
        return "if the name is used for another thing here, give that a name of its own"
    odd = next((value for value in values if not is_scalar(value)), None)
    return (
        f"only numbers and tuples of them can vary at run time, and this is {describe(odd)}: use it inside the block "
        "that binds it, or unroll the loop, as `for k in list(range(n))`"
    )


def common_type(values: Sequence[Any]) -> Types | None:
    """That of a conditional expression over these values, if they are scalars, or tuples of one form."""
    if all(type(value) is tuple and len(value) == len(values[0]) > 0 for value in values):
        parts = [common_type(column) for column in zip(*values, strict=True)]
        return tuple(part for part in parts if part) if all(parts) else None
    if not all(is_scalar(value) and not isinstance(value, Storage) for value in values):
        return None
    dtype = ARITHMETIC.unify("select", values)[0].dtype
    arrays = [param.buffer for param in trace().params.values() if isinstance(param, Argument)] + trace().outputs
    if dtype is ir.f32 and not any(map(is_typed_float, values)):
        return ir.f64 if any(array.dtype is ir.f64 for array in arrays) else dtype  # Python's own precision
    if dtype is ir.i32:
        sizes = set(ir.find(tuple(array.shape for array in arrays), ir.Var))
        return ir.i64 if any(trace().algebra.multiplies(ARITHMETIC.expr(x), sizes) for x in values) else dtype
    return dtype


def _example(types: Types) -> Any:
    return tuple(map(_example, types)) if isinstance(types, tuple) else wrap(ir.Var("", types))


def allocate(name: str, types: Types) -> Places:
    if isinstance(types, tuple):
        return tuple(allocate(name, part) for part in types)
    return builder().alloc(name, types, (), ir.Scope.LOCAL)[()]


def load(places: Places) -> Any:
    return tuple(map(load, places)) if isinstance(places, tuple) else wrap(places.load())


def store(*assignments: tuple[Places, Any]) -> None:
    """All the values are read before the first is stored."""
    pairs = [pair for places, value in assignments for pair in _scalars(places, value)]
    for place, value in [(place, builder().let(convert(value, place.dtype))) for place, value in pairs]:
        builder().store(place, value)


def _scalars(places: Places, value: Any) -> Iterator[tuple[ir.View, Any]]:
    if isinstance(places, tuple):
        for pair in zip(places, value, strict=True):
            yield from _scalars(*pair)
    else:
        yield places, value
