"""Where a variable, or a field of one, keeps an array.

What is known of an array while compiling is its *form*: which parameter, and which axes are fixed or sliced. The rest
is a few numbers. A slot has a cell for each number of each form that it is given, and one that says which it holds.

    rows = a[i]              which = 1; cell = i
    if swap: rows = b        if swap: which = 2

A read covers the forms that have been stored so far. If a loop may bring a later one round to it, the kernel is
evaluated again, and the slot then starts out with all of them.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.frontend import current, fault
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.arrays.addressed import AddressedArray
from tilec.warp.language.values.arrays.array import Array
from tilec.warp.language.values.arrays.chosen import ChosenArray
from tilec.warp.language.values.arrays.local import is_owner
from tilec.warp.language.values.conforming import conform
from tilec.warp.language.values.descriptors import ArrayField, field_type
from tilec.warp.language.values.elements import ElementType
from tilec.warp.language.values.places import Place
from tilec.warp.language.values.scalars import describe, type_of
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.trace import settled, trace

Forms = dict[Any, Array | None]  # with an array of each; None is the form of no array


class ArraySlot(Place):
    """One that is made for an array `like` expects no other form, and does without the cell that tells them apart."""

    def __init__(self, name: str, kind: ArrayType, like: Array | None = None) -> None:
        super().__init__(field_type(kind), ())
        build = trace().build
        self._name, self._kind, self._home = name, kind, build.blocks[-1]
        self._around = build.blocks[: [block is self._home for block in build.blocks].index(True) + 1]
        self._foreseen: Forms = trace().remember("slot", {})
        self._forms: Forms = dict(self._foreseen)
        self._cells: dict[Any, list[ir.View]] = {}
        self._was_read = False
        is_plain = like is not None and not isinstance(like, ChosenArray) and not self._foreseen
        self._which = None if is_plain else self._cell(ir.i32)
        if like is not None and is_plain:
            self._cells_of(like)

    @property
    def is_private(self) -> bool:
        return True

    def _cell(self, dtype: ir.DType) -> ir.View:
        return trace().build.alloc(self._name, dtype, (), ir.Scope.LOCAL).whole()

    def _cells_of(self, array: Array) -> list[ir.View]:
        if (form := array.form) not in self._cells:
            with current().emitting_into(self._home):
                self._cells[form] = [self._cell(number.dtype) for number in array.numbers]
                for cell in self._cells[form] if self._which else ():
                    trace().build.store(cell, 0)
        return self._cells[form]

    def _number_of(self, array: Array) -> int:
        self._cells_of(array)
        return list(self._cells).index(array.form) + 1

    def read(self) -> Any:
        self._was_read = True
        arrays = [array for array in self._forms.values() if array is not None and self._can_reach(array)]
        if not arrays:
            return self.element()
        is_optional = None in self._forms
        which = settled(self._which.load()) if self._which and (is_optional or len(arrays) > 1) else ir.const(1)
        cases = [(ir.call("eq", which, self._number_of(array)), self._loaded(array)) for array in arrays]
        return ChosenArray.of(cases, is_optional)

    def _loaded(self, like: Array) -> Array:
        cells = iter(self._cells_of(like))
        return like.rebuilt(lambda _: settled(next(cells).load()))

    def write(self, value: Any) -> None:
        build, (cases, is_optional) = trace().build, self._cases_of(value)
        forms: Forms = {array.form: array for _, array in cases} | ({None: None} if is_optional else {})
        if build.blocks[-1] is self._home and self._which:  # nothing that it held before can come back
            self._forms, self._was_read = dict(self._foreseen), False
        is_crowded = self._which is None and len(forms.keys() | self._cells.keys()) > 1
        if is_crowded or (self._was_read and not forms.keys() <= self._forms.keys()):
            self._foreseen |= self._forms | forms
            trace().evaluate_again(f"`{self._name}` is one of several arrays")
        self._forms |= forms
        which, written = ir.as_expr(0), set()
        for test, array in cases:
            if not self._can_reach(array):
                hint = "make the array before the variable that refers to it"
                raise fault(ValueError, "this would outlive the array from wp.zeros() that it is part of", hint=hint)
            for cell, number in zip(self._cells_of(array), array.numbers, strict=True):
                build.store(cell, ir.select(test, number, cell.load()) if array.form in written else number)
            which = ir.select(test, self._number_of(array), which)
            written.add(array.form)
        if self._which:
            build.store(self._which, which)

    def _cases_of(self, value: Any) -> tuple[tuple[tuple[ir.Expr, Array], ...], bool]:
        if isinstance(value, ArrayField):
            if value.is_null:
                return (), True
            value = AddressedArray.of(value)
        if not isinstance(value, Array) or value.type != self._kind:
            raise TypeError(f"`{self._name}` is {self._kind}, and cannot hold {describe(value)}")
        return (value.cases, value.is_optional) if isinstance(value, ChosenArray) else (((ir.TRUE, value),), False)

    def _can_reach(self, array: Array) -> bool:
        buffer = array.buffers[0]
        return buffer.scope is ir.Scope.GLOBAL or any(block is trace().homes.get(buffer) for block in self._around)


@dataclass(frozen=True)
class Record(Place):
    """A thread's own struct that has arrays among its fields."""

    fields: Mapping[str, Place]

    @property
    def is_private(self) -> bool:
        return True

    def read(self) -> Any:
        return self.element(*(field.read() for field in self.fields.values()))

    def write(self, value: Any) -> None:
        value = conform(value, self.element)
        for name, field in self.fields.items():
            field.write(getattr(value, name))

    def attribute(self, name: str) -> Place:
        return self.fields[name] if name in self.fields else super().attribute(name)


def has_arrays(element: ElementType) -> bool:
    if issubclass(element, Struct):
        return any(map(has_arrays, element._fields_.values()))
    return issubclass(element, ArrayField)


def needs_slots(value: Any) -> bool:
    """Whether it has arrays other than those of a struct that was read from memory, which are just its words."""
    if isinstance(value, Struct):
        return any(map(needs_slots, vars(value).values()))
    return value.is_null if isinstance(value, ArrayField) else isinstance(value, Array)


def own_place(name: str, element: ElementType) -> Place:
    """A variable for values of any element type."""
    if issubclass(element, ArrayField):
        return ArraySlot(name, element._kind_)
    if issubclass(element, Struct) and has_arrays(element):
        return Record(element, (), {key: own_place(f"{name}.{key}", own) for key, own in element._fields_.items()})
    return Place.local(name, element)


def either(test: ir.Expr, if_true: Any, if_false: Any) -> Any:
    """One of two arrays, or of two structs that hold some."""
    if is_owner(if_true) and if_true.is_like(if_false):
        result = if_false.copy()
        with trace().build.when(test):
            result.assign(if_true)
        return result
    if isinstance(if_true, Array):
        is_alike = isinstance(if_false, Array) and if_false.form == if_true.form
        place: Place = ArraySlot("this", if_true.type, if_true if is_alike else None)
    else:
        place = own_place("this", type_of(if_true))
    place.write(if_false)
    with trace().build.when(test):
        place.write(if_true)
    return as_array(place.read())


def as_array(value: Any) -> Any:
    """A field's descriptor as the array that it describes. Anything else stays as it is."""
    return AddressedArray.of(value) if isinstance(value, ArrayField) else value
