"""One element in memory: of an array, of a tile, or a thread's own variable. Every assignment goes through one.

`particles[i].velocity[1] += x` narrows a place step by step, and touches memory only at the end.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.warp.language.values import indexing
from tilec.warp.language.values.composites import Composite, each_component
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.elements import ElementType, positions, scalar_dtypes
from tilec.warp.language.values.scalars import lifted
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.trace import settled, trace


@dataclass(frozen=True)
class Place:
    element: ElementType
    views: tuple[ir.View, ...]  # one for each part

    @staticmethod
    def local(name: str, element: ElementType) -> Place:
        build = trace().build
        buffers = [build.alloc(name + part.path, part.dtype, part.shape, ir.Scope.LOCAL) for part in element._parts_]
        return Place(element, tuple(buffer.whole() for buffer in buffers))

    @property
    def description(self) -> str:
        return self.element.__name__

    @property
    def is_private(self) -> bool:
        return self.views[0].buffer.scope is ir.Scope.LOCAL

    def cells(self) -> list[ir.View]:
        return [view[at] for view in self.views for at in positions(view.shape)]

    def read(self) -> Any:
        if issubclass(self.element, Composite) and self.element._is_large_():
            return self.element._computed_(lambda *at: self.views[0][at].load())
        return self.element._assemble_(settled(cell.load()) for cell in self.cells())

    def write(self, value: Any) -> None:
        if issubclass(self.element, Composite) and self.element._is_large_():
            held = conform(value, self.element)._in_memory_()
            with each_component(held.shape) as at:
                trace().build.store(self.views[0][at], held[at].load())
            return
        scalars = scalars_of(value, self.element)
        for cell, scalar in zip(self.cells(), scalars, strict=True):
            trace().build.store(cell, scalar)

    def update_atomically(self, kind: str, *values: Any) -> Any:
        """Apply one of the IR's atomics to each component, or "sub", and return the old value."""
        summed = [part.summed for part in self.element._parts_ for _ in range(part.size)]
        operands = zip(*(scalars_of(value, self.element) for value in values), strict=True)

        def old_scalars() -> Iterator[ir.Expr]:
            for cell, is_summed, scalars in zip(self.cells(), summed, operands, strict=True):
                yield self._atomic(kind, cell, scalars) if is_summed else settled(cell.load())

        return self.element._assemble_(iter(list(old_scalars())))

    def _atomic(self, kind: str, cell: ir.View, scalars: tuple[ir.Expr, ...]) -> ir.Expr:
        if cell.dtype.is_float if kind in ("and", "or", "xor") else cell.dtype is ir.boolean:
            raise TypeError(f"there is no atomic `{kind}` for {cell.dtype.name}")
        if kind == "sub":
            kind, scalars = "add", (-scalars[0],)
        if not self.is_private:
            return trace().build.atomic(kind, cell, *scalars)
        old, new = settled(cell.load()), scalars[-1]
        if kind == "cas":
            new = ir.select(ir.call("eq", old, scalars[0]), new, old)
        elif kind != "exchange":
            new = ir.call(kind if kind in ("add", "min", "max") else f"bit{kind}", old, new)
        trace().build.store(cell, new)
        return old

    def component(self, key: Any) -> Place:
        if not issubclass(self.element, Composite):
            raise TypeError(f"a {self.element.__name__} cannot be indexed")
        shape, locate = indexing.select(self.element._shape_, key)
        return Place(self.element.piece_type(shape), (self.views[0].remap(shape, locate),))

    def has(self, name: str) -> bool:
        """Whether it is a field or a component."""
        if issubclass(self.element, Composite):
            return self.element.key_of(name) is not None
        return issubclass(self.element, Struct) and name in self.element._fields_

    def attribute(self, name: str) -> Place:
        if issubclass(self.element, Struct) and name in self.element._fields_:
            parts = zip(self.element._parts_, self.views, strict=True)
            views = tuple(view for part, view in parts if part.path.split(".")[1] == name)
            return Place(self.element._fields_[name], views)
        if issubclass(self.element, Composite) and (key := self.element.key_of(name)) is not None:
            return Place(self.element.attribute_type(name), self.component(key).views)
        raise AttributeError(f"{self.element.__name__} has no field `{name}` that can be assigned")


def scalars_of(value: Any, element: ElementType) -> list[ir.Expr]:
    """The scalars of a value that must have this type."""
    dtypes = scalar_dtypes(element)
    scalars = element._scalars_(value if issubclass(element, ArrayField) else conform(value, element))
    return [ir.cast(lifted(scalar), dtype) for scalar, dtype in zip(scalars, dtypes, strict=True)]
