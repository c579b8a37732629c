"""Warp's values as the parameters of a snippet, in the types of `runtime_headers/foreign/warp.cuh`."""

from __future__ import annotations

import re
from typing import Any

from tilec import cpp, ir
from tilec.analysis.linear import Linear
from tilec.analysis.ranges import Facts
from tilec.frontend.foreign import Operands, digest
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.arrays.addressed import AddressedArray
from tilec.warp.language.values.arrays.chosen import ChosenArray
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.places import Place, scalars_of
from tilec.warp.language.values.scalars import Scalar, type_of
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.tiles import Tile

_TYPE = r"(?:auto|float\d?|double\d?|u?int\d?|unsigned|bool|\w+_t|wp::\w+|>)"
_REFERENCE = re.compile(rf"(?<!const )(?<![\w:]){_TYPE}\s*&&?\s*[A-Za-z_]\w*\s*[=,):{{(]")
_ACCESS = re.compile(r"\s*(?:\.\s*data\s*)?(?=\[)|\s*\.\s*data\s*(?=\()")
_PART = re.compile(r"\s*(?:\.\s*\w+\s*)*")
_ASSIGNMENT = re.compile(r"\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)")
_READER = re.compile(r"(?:__ld\w+\s*\(|const\b[\w\s:<>,]*\*\s*(?:>\s*\(|\w+\s*=))\s*&?\s*$")


class Parameters(Operands):
    def __init__(self, snippet: str) -> None:
        super().__init__()
        self.code = cpp.bare(snippet)
        self.declared: list[str] = []
        self.given: list[str] = []
        self.structs: dict[ir.Snippet, None] = {}
        self.aliases = ""

    def add(self, name: str, value: Any) -> None:
        if isinstance(value, Tile) and self._mentions(f"tile_{name}") and not self._mentions(f"wp::tile_{name}"):
            self.aliases += f"using tile_{name} = {self._tile_type(value, writes=True)};\n"
        if not self._mentions(name):
            return
        if isinstance(value, Array) and self._mentions(rf"{name}\s*\.\s*grad"):
            raise NotImplementedError(f"a snippet can't reach `{name}.grad`; an adj_snippet has it as `adj_{name}`")
        if isinstance(value, Place):
            self._declare(f"{self.type_of(value.element)}& {name}", self.reference(value))
        elif isinstance(value, Tile):
            writes = may_write(self.code, name)
            self._declare(f"{self._tile_type(value, writes)} {name}", self._tile(value, writes))
        elif isinstance(value, Array):
            writes = may_write(self.code, name)
            array = self._array(value, writes)
            if re.search(rf"(?<![\w.]){name}\s*\[", self.code) and not self._mentions("strides"):
                array = f"wp::without_gaps({array})"
            self._declare(f"wp::array_t<{self._element(value, writes)}> {name}", array)
        else:
            self._declare(f"{self.type_of(type_of(value))} {name}", self._value(value, type_of(value)))

    def add_gradient(self, name: str, value: Any, gradient: Any) -> None:
        if not self._mentions(own := f"adj_{name}"):
            return
        if isinstance(gradient, Array):
            if any(part.dtype.is_float and part.dtype.size < 4 for part in gradient.dtype._parts_):
                raise NotImplementedError(f"an adj_snippet can't reach `{own}`, the gradient of 16-bit floats")
            strides = ", ".join(self.value(ir.cast(stride, ir.i32)) for stride in value.strides)
            kind = f"wp::gradient_t<{self.type_of(gradient.dtype)}>"
            self._declare(f"{kind} {own}", f"{kind}({self._array(gradient, writes=True)}, {{{{{strides}}}}})")
        else:
            self.add(own, gradient)

    def _declare(self, parameter: str, argument: str) -> None:
        self.declared.append(parameter)
        self.given.append(argument)

    def _mentions(self, name: str) -> bool:
        return re.search(rf"(?<!\w){name}(?!\w)", self.code) is not None

    # Types.

    def type_of(self, kind: ElementType) -> str:
        if issubclass(kind, Scalar):
            return _scalar_type(kind._dtype_)
        if issubclass(kind, Composite):
            extents = [] if kind._prefix_ in ("quat", "transform") else kind._shape_
            family = kind._prefix_ if not extents else "vec" if len(extents) == 1 else "mat"
            return f"wp::{family}_t<{', '.join([*map(str, extents), _scalar_type(kind._dtype_)])}>"
        if issubclass(kind, ArrayField) and not kind._kind_.is_indexed:
            return f"wp::array_t<{self.type_of(kind._kind_.dtype)}>"
        if not issubclass(kind, Struct):
            raise NotImplementedError(f"a snippet can't take a value of type {kind.__name__}")
        fields = "".join(f"  {self.type_of(field)} {name};\n" for name, field in kind._fields_.items())
        name = f"struct_{digest(fields)}"
        self.structs[ir.Snippet(f"struct {name} {{\n{fields}}};")] = None
        return name

    def _element(self, of: Array | Tile, writes: bool) -> str:
        """What is taken to be only read is const, so that the compiler holds the snippet to that."""
        return "const " * (not writes) + self.type_of(of.dtype)

    def _tile_type(self, tile: Tile, writes: bool) -> str:
        extents, steps = (f"wp::tile_tuple_t<{', '.join(map(str, row))}>" for row in (tile.shape, _steps_of(tile)))
        return f"wp::tile_shared_t<{self._element(tile, writes)}, {extents}, {steps}>"

    # Values.

    def _value(self, value: Any, kind: ElementType) -> str:
        if issubclass(kind, Struct):
            fields = (self._field(getattr(value, name), own) for name, own in kind._fields_.items())
            return f"{self.type_of(kind)}{{{', '.join(fields)}}}"
        scalars = ", ".join(map(self.value, scalars_of(value, kind)))
        return scalars if issubclass(kind, Scalar) else f"wp::assemble<{self.type_of(kind)}>({scalars})"

    def _field(self, value: Any, kind: ElementType) -> str:
        if not issubclass(kind, ArrayField):
            return self._value(value, kind)
        if isinstance(value, ArrayField) and value.is_null:
            return "{}"
        return self._array(AddressedArray.of(value) if isinstance(value, ArrayField) else value, writes=True)

    def reference(self, place: Place) -> str:
        if len(place.views) != 1 or ((view := place.views[0]).shape and _steps(view) != _dense(view.shape)):
            raise NotImplementedError("a snippet's reference must be to a scalar, or to a whole vector or matrix")
        return f"*({self.type_of(place.element)}*){self.address(view[(0,) * len(view.shape)], writes=True)}"

    def _array(self, array: Array, writes: bool) -> str:
        if array.type.is_indexed:
            raise NotImplementedError("a snippet can't take an indexed array")
        if isinstance(array, ChosenArray):
            *others, (_, last) = array.all_cases
            sides = "".join(f"{self.value(test)} ? {self._array(option, writes)} : " for test, option in others)
            return f"({sides}{self._array(last, writes)})"

        def address(axis: int | None) -> str:
            views = array.views((), lambda _: [ir.const(int(own == axis)) for own in range(array.ndim)], bounded=False)
            if len(views) > 1 and views[0].buffer.scope is ir.Scope.LOCAL:
                raise NotImplementedError("a snippet can't take a thread's own array of structs")
            names = [
                self.address(view[(0,) * len(view.shape)], writes) for view in views[: None if axis is None else 1]
            ]
            return f"(const void*){names[0]}"

        first, extents = address(None), ", ".join(self.value(ir.cast(extent, ir.i32)) for extent in array.shape)
        neighbours = ", ".join(map(address, range(array.ndim)))
        return f"wp::array_at<{self._element(array, writes)}>({first}, {{{extents}}}, {{{neighbours}}})"

    def _tile(self, tile: Tile, writes: bool) -> str:
        view = tile.promote().views[0]
        first = self.address(view[(0,) * len(view.shape)], writes)
        return f"{self._tile_type(tile, writes)}{{{{({self._element(tile, writes)}*){first}}}}}"


def may_write(code: str, name: str) -> bool:
    """False if each mention of an array or a tile reads its shape, or an element that is not assigned."""
    for mention in re.finditer(rf"(?<![\w.]){name}(?!\w)", code):
        before, position = code[max(0, mention.start() - 80) : mention.start()], mention.end()
        if re.compile(r"\s*\.\s*(?:shape|strides|ndim)\b").match(code, position) or _READER.search(before):
            continue
        if not (access := _ACCESS.match(code, position)) or re.search(r"(?:(?<!&)&|\+\+|--)[\s(]*$", before):
            return True
        position = access.end()
        while code[position : position + 1] in ("[", "("):
            position = _PART.match(code, cpp.closing(code, position) + 1).end()  # type: ignore[union-attr]
        if _ASSIGNMENT.match(code, re.compile(r"[\s)]*").match(code, position).end()):  # type: ignore[union-attr]
            return True
    return _REFERENCE.search(code) is not None


def _scalar_type(dtype: ir.DType) -> str:
    return "bool" if dtype is ir.boolean else f"wp::{dtype.name}"


def _steps_of(tile: Tile) -> list[int]:
    """In elements of its own type."""
    view, *others = tile.views
    rank, size = len(tile.shape), tile.dtype._parts_[0].size
    steps = None if others else _steps(view)
    if steps is None or steps[rank:] != _dense(view.shape[rank:]) or any(step % size for step in steps[:rank]):
        raise NotImplementedError(
            "a snippet can't take a tile of structs, or a view whose elements are not evenly spaced"
        )
    return [step // size for step in steps[:rank]]


def _steps(view: ir.View) -> list[int] | None:
    """How far a step along each axis moves in a buffer that is dense along those axes, if it is always as far."""
    trailing = [extent if isinstance(extent, int) else 1 for extent in view.buffer.shape]
    position = Facts().within(ir.AXES, view.shape).simplify(ir.flatten(view.indices, trailing))
    terms, axes = Linear.of(position).terms, ir.AXES[: len(view.shape)]
    if any(term not in axes and not set(axes).isdisjoint(ir.find(term, ir.Var)) for term in terms):
        return None
    pairs = zip(axes, view.shape, _dense(view.shape), strict=True)
    return [terms.get(axis, 0) if extent > 1 else dense for axis, extent, dense in pairs]


def _dense(shape: tuple[int, ...]) -> list[int]:
    return [int(ir.constant_of(stride)) for stride in ir.dense_strides(shape)]
