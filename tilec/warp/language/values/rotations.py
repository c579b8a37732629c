"""Quaternions and rigid transforms."""

from __future__ import annotations

from typing import Any

from tilec.warp.language.values.composites import (
    Composite,
    composite_type,
    cross_product,
    declared_type,
    flattened,
    inner_product,
    widened,
)
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.scalars import describe, is_scalar
from tilec.warp.language.values.trace import is_tracing


class Quaternion(Composite):
    _prefix_, _names_, _shape_ = "quat", "xyzw", (4,)

    @widened
    def times(self, other: Any) -> Quaternion | None:
        if not isinstance(other, type(self)):
            return None
        (x, y, z, w), (a, b, c, d) = self.scalars(), other.scalars()
        terms = (w * a + x * d + y * c - z * b, w * b + y * d + z * a - x * c, w * c + z * d + x * b - y * a)
        return type(self)(*terms, w * d - x * a - y * b - z * c)

    @widened
    def rotate(self, vector: Composite) -> Any:
        axis = self[:3]
        along = axis * (2 * inner_product(axis, vector))
        return vector * (2 * self.w * self.w - 1) + cross_product(axis, vector) * (2 * self.w) + along


class Transform(Composite):
    """A translation `p`, then a rotation `q`. With neither, it is zero in a kernel and the identity on the host."""

    _prefix_, _shape_ = "transform", (7,)

    def __init__(self, *values: Any, **named: Any) -> None:
        is_flat = len(values) > 2 or (len(values) == 1 and len(list(flattened(values))) != 3)
        if not named and (is_flat or (not values and is_tracing())):
            return super().__init__(*values)
        if len(values) > 2 or named.keys() - {*"pq"[len(values) :]}:
            raise TypeError("a transform takes its seven components, or `p` and `q`")
        given = {"p": (0, 0, 0), "q": (0, 0, 0, 1)} | dict(zip("pq", values, strict=False)) | named
        for (name, part), count in zip(given.items(), (3, 4), strict=True):
            if is_scalar(part) or len(part) != count:
                raise TypeError(f"a transform's `{name}` has {count} components, so it cannot be {describe(part)}")
        super().__init__(*given.values())

    @classmethod
    def key_of(cls, name: str) -> slice | None:
        return {"p": slice(3), "q": slice(3, 7)}.get(name)

    @classmethod
    def attribute_type(cls, name: str) -> ElementType:
        return cls.piece_type((3,)) if name == "p" else composite_type(Quaternion, (4,), cls._dtype_)

    @widened
    def times(self, other: Any) -> Transform | None:
        if not isinstance(other, type(self)):
            return None
        return type(self)(self.q.rotate(other.p) + self.p, self.q.times(other.q))


def quaternion_type(dtype: Any = Any) -> type[Composite]:
    return declared_type(Quaternion, (4,), dtype)


def transform_type(dtype: Any = Any) -> type[Composite]:
    return declared_type(Transform, (7,), dtype)
