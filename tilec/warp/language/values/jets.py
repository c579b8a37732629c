"""Jets: values that carry their derivatives. Each is a struct, so variables, arrays and functions need nothing new.

    first order     value, grad           a vector for a scalar, and else a matrix with a row for each component
    second order    value, grad, hess     for a scalar. A composite has one such jet for each component.

No builtin knows of them. It is called on the values, and what it emits is then differentiated.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from tilec import ir
from tilec.autodiff.tangents import Tangent, Tangents, terms
from tilec.warp.language.values.composites import shaped_type
from tilec.warp.language.values.elements import Element, ElementType
from tilec.warp.language.values.places import scalars_of
from tilec.warp.language.values.scalars import SCALAR_TYPES, describe, type_of
from tilec.warp.language.values.structs import Struct, struct
from tilec.warp.language.values.trace import trace

Component = tuple[ir.Expr, Tangent]


class Space(NamedTuple):
    width: int
    order: int


class Jet(Struct):
    _space_: ClassVar[Space]
    _plain_: ClassVar[ElementType]  # the type of its value

    @classmethod
    def _of_(cls, components: Sequence[Component]) -> Jet:
        width, order = cls._space_
        if order == 1:
            return cls._assemble_(itertools.chain([value for value, _ in components], *(t for _, t in components)))
        places = {term: index for index, term in enumerate(terms(width, order))}
        square = [places[min(pair), max(pair)] for pair in itertools.product(range(width), repeat=2)]
        rows = ([value, *tangent[:width], *map(tangent.__getitem__, square)] for value, tangent in components)
        return cls._assemble_(itertools.chain(*rows))

    def _components_(self) -> list[Component]:
        (width, order), count, scalars = self._space_, self._plain_._parts_[0].size, scalars_of(self, type(self))
        if order == 1:
            return [(scalars[n], scalars[count + n * width :][:width]) for n in range(count)]
        places = [1 + term[-1] + (width + term[0] * width) * (len(term) - 1) for term in terms(width, order)]
        starts = range(0, len(scalars), len(scalars) // count)
        return [(scalars[start], [scalars[start + place] for place in places]) for start in starts]

    def __getitem__(self, key: Any) -> Any:
        return lift(lambda value: value[key], [self], {})

    def __getattr__(self, name: str) -> Any:
        if name == "value":
            return self._plain_._assemble_(value for value, _ in self._components_())
        if name not in tuple("xyzw"):
            raise AttributeError(f"{type(self).__name__} has no attribute `{name}`")
        return lift(lambda value: getattr(value, name), [self], {})


@functools.cache
def jet_type(space: Space, plain: ElementType) -> type[Jet]:
    (_, dtype, shape, *_), width = plain._parts_[0], space.width
    count = plain._parts_[0].size
    if space.order == 1:
        fields = {"value": plain, "grad": shaped_type((count, width) if shape else (width,), dtype)}
    elif shape:
        names = "xyzw"[:count] if len(shape) == 1 and count <= 4 else [f"c{n}" for n in range(count)]
        fields = dict.fromkeys(names, jet_type(space, SCALAR_TYPES[dtype]))  # type: ignore[arg-type]
    else:
        fields = {"value": plain, "grad": shaped_type((width,), dtype), "hess": shaped_type((width, width), dtype)}
    name = f"Jet{'2' * (space.order == 2)}_{plain.__name__}_{width}"
    record = struct(type(name, (), {"__annotations__": fields}))
    return type(name, (Jet, record), {"_space_": space, "_plain_": plain})


def has_jets(values: Iterable[Any]) -> bool:
    return any(isinstance(value, Jet) for value in values)


def lift(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a function of plain values on jets. Each float that it returns is a jet, and any other result is plain."""
    jets = [value for value in (*args, *kwargs.values()) if isinstance(value, Jet)]
    if len({jet._space_ for jet in jets}) > 1:
        raise TypeError(f"jets of different spaces cannot meet: {', '.join(map(describe, jets))}")
    space, build = jets[0]._space_, trace().build
    tangents = Tangents(build, *space)

    def seeded(value: Any) -> Any:
        if not isinstance(value, Jet):
            return value
        components = value._components_()
        seeds = [ir.Var("", scalar.dtype) for scalar, _ in components]
        for seed, (scalar, tangent) in zip(seeds, components, strict=True):
            build.emit(ir.Let(seed, scalar))
            tangents.known[seed] = list(map(build.let, tangent))
        return value._plain_._assemble_(iter(seeds))

    def with_tangents(result: Any) -> Any:
        if isinstance(result, tuple):
            return tuple(map(with_tangents, result))
        if not isinstance(result, ir.Expr | Element) or not (kind := type_of(result))._parts_[0].dtype.is_float:
            return result
        found = map(tangents.of, scalars_of(result, kind))
        components = [(build.let(value), tangent or tangents.zeros(value)) for value, tangent in found]
        return jet_type(space, kind)._of_(components)  # type: ignore[arg-type]

    plain, named = list(map(seeded, args)), {name: seeded(value) for name, value in kwargs.items()}
    with build.collect() as ops:
        results = function(*plain, **named)
    tangents.emit(ops)
    return with_tangents(results)
