"""Memory, as the NumPy model of the dialects sees it.

Every value is a whole number that its type holds exactly, so that the order of a sum cannot matter and results can be
compared to the bit. A program that leaves that range, or reads what nothing wrote, has no single meaning: it is
`Undefined`, and the generator draws another.

NaN stands for what nothing has written; or, in a partial block of a flat launch, for a missing thread's element.
"""

from dataclasses import dataclass

import numpy as np

LARGEST = {"float8_e4m3fn": 16, "float8_e5m2": 8, "int8": 127, "bfloat16": 256, "float16": 2048, "int16": 32767}
LARGEST |= {"int4": 7, "float4_e2m1fn": 4}
LARGEST_WIDE = 1 << 22


class Undefined(Exception):
    pass


class Lanes:
    """The threads of a block, or the iterations of a parallel loop. A value that differs among them is an array."""

    active = np.True_
    some_are_missing = False


def exact(values, dtype="float32", may_be_missing=True):
    real, largest = np.real(values), LARGEST.get(dtype, LARGEST_WIDE)
    if not np.abs(real).max(initial=0) <= largest:
        is_missing = np.isnan(real) & (Lanes.some_are_missing and may_be_missing)
        if not np.all((np.abs(real) <= largest) | ((real == -np.inf) & (dtype == "float32")) | is_missing):
            raise Undefined(f"a value that is unwritten, or too large for {dtype}")
    return values


def present(values, otherwise=0):
    return np.where(np.isnan(values), otherwise, values) if Lanes.some_are_missing else values


def converted(values, dtype):
    exact(values if np.all(Lanes.active) and np.size(Lanes.active) else np.where(Lanes.active, values, 0), dtype, False)
    return np.asarray(np.real(values)).astype(np.int64)[()] if "int" in dtype else values * 1.0


class Cells:
    """A tile or an array. The imaginary part of `data`, if it has one, is a derivative."""

    def __init__(self, data, dtype, guarded=False):
        self.data, self.dtype, self.guarded, self.shape = data, dtype, guarded, data.shape

    def new(self, values):
        return Cells(np.array(exact(values, self.dtype), self.data.dtype, order="C", ndmin=1), self.dtype)

    def view(self, data):
        return Cells(data, self.dtype, self.guarded)

    @property
    def values(self):
        return exact(self.data, self.dtype)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        if len(index) < len(self.shape) or any(isinstance(item, slice) for item in index):
            return self.view(self.data[index])
        return converted(self.read(index, Lanes.active, self.guarded), self.dtype)

    def __setitem__(self, index, values):
        self.write(index if isinstance(index, tuple) else (index,), values, Lanes.active, self.guarded)

    def read(self, index, active, guarded):
        inside = self.inside(index, active, guarded)
        if np.all(inside):
            return self.data[tuple(index)].copy()
        nearest = tuple(np.where((at >= 0) & (at < n), at, 0) for at, n in zip(index, self.shape, strict=True))
        return np.where(inside, self.data[nearest], 0)

    def write(self, index, values, active, guarded, add=False):
        chosen, values, *index = np.broadcast_arrays(active & self.inside(index, active, guarded), values, *index)
        index, values = tuple(at[chosen] for at in index), values[chosen]
        if Lanes.some_are_missing:
            exact(self.data[index], self.dtype, may_be_missing=False)
        if add:
            bound = np.abs(self.data.real)
            np.add.at(bound, index, np.abs(values.real))
            exact(bound[index], self.dtype)
            np.add.at(self.data, index, values)
        else:
            self.data[index] = exact(values, self.dtype)
            if np.any(self.data[index].real != values.real):
                raise Undefined("two lanes store different values in one place")

    def inside(self, index, active, guarded):
        inside = np.True_
        for at, extent in zip(index, self.shape, strict=True):
            if np.size(at) and not 0 <= np.min(at) <= np.max(at) < extent:
                inside = inside & (at >= 0) & (at < extent)
        if not guarded and np.any(active & ~inside):
            raise Undefined("an index is out of range")
        return inside

    def __add__(self, other):
        return self.new(self.values + other.values)

    def __sub__(self, other):
        return self.new(self.values - other.values)

    def __mul__(self, other):
        return self.new(self.values * getattr(other, "values", other))

    def __neg__(self):
        return self.new(-self.values)

    def __iadd__(self, other):
        self.data[...] = (self + other).data
        return self

    def __isub__(self, other):
        self.data[...] = (self - other).data
        return self


@dataclass
class Box:
    """A window on some cells. Outside them it reads zero, and drops what is written."""

    cells: Cells
    origin: tuple
    shape: tuple | None  # a point has none, until a copy gives it that of the other side

    def index(self):
        return np.ix_(*(start + np.arange(extent) for start, extent in zip(self.origin, self.shape, strict=True)))

    def overlap(self):
        """The part that lies in the cells, as slices of them and as slices of the window."""
        theirs, mine = [], []
        for start, extent, whole in zip(map(int, self.origin), self.shape, self.cells.shape, strict=True):
            low = max(start, 0)
            high = max(low, min(start + extent, whole))
            theirs.append(slice(low, high))
            mine.append(slice(low - start, high - start))
        return tuple(theirs), tuple(mine)

    def read(self):
        (theirs, mine), values = self.overlap(), np.zeros(self.shape, self.cells.data.dtype)
        values[mine] = exact(self.cells.data[theirs], self.cells.dtype)
        return values

    def write(self, values, add=False):
        theirs, mine = self.overlap()
        old, new = self.cells.data[theirs], np.reshape(values, self.shape)[mine].copy() if np.ndim(values) else values
        if add:
            exact(np.abs(old.real) + np.abs(np.real(new)), self.cells.dtype)
        old[...] = present(exact(new + old if add else new, self.cells.dtype), old)


def box(cells, index=None):
    """`cells[index]` as the operand of a tile operation."""
    if index is None:
        return cells if isinstance(cells, Box) else Box(cells, (0,) * len(cells.shape), cells.shape)
    index = index if isinstance(index, tuple) else (index,)
    if not any(isinstance(item, slice) for item in index):
        return Box(cells, index, None)
    spans = [item if isinstance(item, slice) else slice(item, item + 1) for item in index]
    if any(span.step for span in spans):  # those are within the cells
        return box(cells.view(cells.data[tuple(spans)]))
    return Box(cells, tuple(span.start for span in spans), tuple(int(span.stop - span.start) for span in spans))


def product(a, b, start, dtype):
    """Missing elements are left out. If a whole row or column is missing, so is the result's."""
    is_missing = np.isnan(a).all(1, keepdims=True) | np.isnan(b).all(0)
    a, b = present(a), present(b)
    exact(np.abs(a.real) @ np.abs(b.real) + np.abs(np.real(start)), dtype)
    return np.where(is_missing, np.nan, a @ b + start)


def total(values, dtype, axis=None):
    exact(np.abs(present(values).real).sum(axis), dtype)
    return np.where(np.isnan(values).all(axis), np.nan, present(values).sum(axis))
