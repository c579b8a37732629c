"""Making vectors, taking them apart, and the packed arithmetic on pairs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tilec.tilelang.language.builtins.maths import in_float, maximum, minimum
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.scalars import Scalar, as_constant, describe
from tilec.tilelang.language.values.vectors import MOST_LANES, Lanewise, Vector

GROUP = "Vectors"
PACKED: dict[str, tuple[str, Callable[..., Any]]] = {
    "add2": ("x + y", operator.add),
    "sub2": ("x - y", operator.sub),
    "mul2": ("x * y", operator.mul),
    "fma2": ("x * y + z, rounded once", lambda x, y, z: in_float("fma", x, y, z)),
    "min2": ("T.min(x, y)", lambda x, y: minimum(x, y)),
    "max2": ("T.max(x, y)", lambda x, y: maximum(x, y)),
    "abs2": ("T.abs(x)", operator.abs),
}


def _count(lanes: Any) -> int:
    if not 2 <= (count := as_constant(lanes, "the number of lanes")) <= MOST_LANES:
        raise ValueError(f"a vector has 2 to {MOST_LANES} lanes, not {count}")
    return count


def _lanes(vector: Any) -> Sequence[Scalar]:
    if not isinstance(vector, Lanewise):
        raise TypeError(f"expected a vector, but got {describe(vector)}")
    return vector.lanes


def _picked(lanes: Sequence[Any], index: Any) -> Any:
    if not 0 <= (lane := as_constant(index, "a lane")) < len(lanes):
        raise IndexError(f"there is no lane {lane} among {len(lanes)}")
    return lanes[lane]


@builtin(GROUP, "ramp", name="Ramp")
def ramp(base: Any, stride: Any, lanes: Any, span: None = None) -> Vector:
    """The vector of `base + lane * stride`. As an index, it loads or stores a vector."""
    return Vector(base + lane * stride for lane in range(_count(lanes)))


@builtin(GROUP, "broadcast", name="Broadcast")
def broadcast(value: Any, lanes: Any, span: None = None) -> Vector:
    """A scalar in every lane."""
    return Vector([value] * _count(lanes))


@builtin(GROUP, name="Shuffle")
def shuffle(vectors: Sequence[Any], indices: Sequence[Any], span: None = None) -> Any:
    """These lanes of several vectors or scalars, laid end to end."""
    lanes = [lane for part in vectors for lane in (part.lanes if isinstance(part, Lanewise) else [part])]
    if len({lane.dtype for lane in Vector(lanes).lanes}) > 1:
        raise TypeError("the lanes of a vector must have one dtype")
    picked = [_picked(lanes, index) for index in indices]
    return picked[0] if len(picked) == 1 else Vector(picked[: _count(len(picked))])


@builtin(GROUP)
def extract_lane(vector: Any, lane: Any, span: None = None) -> Any:
    """One lane of a vector."""
    return _picked(_lanes(vector), lane)


@builtin(GROUP)
def vectorlow(dtype: Any, vec: Any) -> Any:
    """The first half of a vector's lanes."""
    return shuffle([vec], range(len(_lanes(vec)) // 2))


@builtin(GROUP)
def vectorhigh(dtype: Any, vec: Any) -> Any:
    """The second half of a vector's lanes."""
    return shuffle([vec], range(len(_lanes(vec)) // 2, len(vec.lanes)))


@builtin(GROUP)
def vectorcombine(dtype: Any, vec1: Any, vec2: Any) -> Any:
    """Two vectors, end to end."""
    return shuffle([vec1, vec2], range(len(_lanes(vec1)) + len(_lanes(vec2))))


def _register(name: str, meaning: str, apply: Callable[..., Any]) -> None:
    def packed(*pairs: Any) -> Any:
        if any(len(_lanes(pair)) != 2 for pair in pairs):
            raise TypeError(f"T.{name} takes vectors of two lanes")
        return apply(*pairs)

    packed.__doc__ = f"`{meaning}`, on vectors of two lanes."
    LANGUAGE.builtin(GROUP, name=name)(packed)


for _name, (_meaning, _apply) in PACKED.items():
    _register(_name, _meaning, _apply)
