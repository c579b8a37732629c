"""Memory, as the NumPy model of the dialects sees it.

Every value is a whole number that its type holds exactly, so that the order of a sum cannot matter and results can be
compared to the bit. A program that leaves that range, or reads what nothing wrote, has no single meaning: it is
`Undefined`, and the generator draws another.
"""

from dataclasses import dataclass

import numpy as np

LARGEST = {"float8_e4m3fn": 16, "float8_e5m2": 8, "int8": 127, "bfloat16": 256, "float16": 2048, "int16": 32767}
LARGEST_WIDE = 1 << 22


class Undefined(Exception):
    pass


class Lanes:
    """The threads of a block, or the iterations of a parallel loop. A value that differs among them is an array."""

    active = np.True_


def exact(values, dtype="float32"):
    real = np.real(values)
    if not np.all((np.abs(real) <= LARGEST.get(dtype, LARGEST_WIDE)) | ((real == -np.inf) & (dtype == "float32"))):
        raise Undefined(f"a value that is unwritten, or too large for {dtype}")
    return values


def converted(values, dtype):
    exact(np.where(Lanes.active, values, 0), dtype)
    return np.nan_to_num(np.real(values)).astype(np.int64) if "int" in dtype else values * 1.0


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
        inside = self._inside(index, active, guarded)
        nearest = tuple(np.clip(at, 0, extent - 1) for at, extent in zip(index, self.shape, strict=True))
        return np.where(inside, self.data[nearest], 0)

    def write(self, index, values, active, guarded, add=False):
        chosen, values, *index = np.broadcast_arrays(active & self._inside(index, active, guarded), values, *index)
        index, values = tuple(at[chosen] for at in index), values[chosen]
        if add:
            bound = np.abs(self.data.real)
            np.add.at(bound, index, np.abs(values.real))
            exact(bound[index], self.dtype)
            np.add.at(self.data, index, values)
        else:
            self.data[index] = exact(values, self.dtype)
            if np.any(self.data[index].real != values.real):
                raise Undefined("two lanes store different values in one place")

    def _inside(self, index, active, guarded):
        inside = np.True_
        for at, extent in zip(index, self.shape, strict=True):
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

    def read(self):
        return exact(self.cells.read(self.index(), np.True_, guarded=True), self.cells.dtype)

    def write(self, values, add=False):
        values = np.reshape(values, self.shape) if np.ndim(values) else values
        self.cells.write(self.index(), values, np.True_, guarded=True, add=add)


def box(cells, index=None):
    """`cells[index]` as the operand of a tile operation."""
    if index is None:
        return cells if isinstance(cells, Box) else Box(cells, (0,) * len(cells.shape), cells.shape)
    index = index if isinstance(index, tuple) else (index,)
    if not any(isinstance(item, slice) for item in index):
        return Box(cells, index, None)
    spans = [item if isinstance(item, slice) else slice(item, item + 1) for item in index]
    return Box(cells, tuple(span.start for span in spans), tuple(int(span.stop - span.start) for span in spans))


def product(a, b, start, dtype):
    exact(np.abs(a.real) @ np.abs(b.real) + np.abs(np.real(start)), dtype)
    return a @ b + start


def total(values, dtype, axis=None):
    exact(np.abs(values.real).sum(axis), dtype)
    return values.sum(axis)
