"""Quaternions and rigid transforms."""

from __future__ import annotations

from typing import Any

from tilec.warp.language.values.composites import (
    Composite,
    composite_type,
    cross_product,
    flattened,
    inner_product,
    widened,
)
from tilec.warp.language.values.trace import is_tracing


class Quaternion(Composite):
    _prefix_, _names_ = "quat", "xyzw"

    @widened
    def times(self, other: Any) -> Quaternion | None:
        if type(other) is not type(self):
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

    _prefix_ = "transform"

    def __init__(self, *values: Any, p: Any = None, q: Any = None) -> None:
        if len(values) == 1 and p is None and len(list(flattened(values))) == 3:
            p = values[0]
        elif values:
            if p is not None or q is not None:
                raise TypeError("a transform takes its components, or `p` and `q`, but not both")
            return super().__init__(*values)
        if p is None and q is None and is_tracing():
            return super().__init__()
        super().__init__((0, 0, 0) if p is None else p, (0, 0, 0, 1) if q is None else q)

    @property
    def p(self) -> Any:
        return self[:3]

    @property
    def q(self) -> Any:
        return composite_type(Quaternion, (4,), self._dtype_)(self[3:])

    @widened
    def times(self, other: Any) -> Transform | None:
        if type(other) is not type(self):
            return None
        return type(self)(self.q.rotate(other.p) + self.p, self.q.times(other.q))
