"""What each builtin of the two dialects means, in NumPy. They replace `T` and `wp`, and share none of their code."""

from typing import NamedTuple

import natives
import numpy as np
from cells import Box, Cells, Lanes, Undefined, box, converted, exact, present, product, total


class Steps(NamedTuple):
    start: int
    stop: int
    step: int = 1


class Grid(tuple):
    """The extents of a parallel loop."""


def steps(*bounds, **hints):
    return Steps(0, *bounds) if len(bounds) == 1 else Steps(*bounds)


class TileLang:
    serial = unroll = vectorized = Pipelined = staticmethod(steps)
    cast, if_then_else, And, Or = map(staticmethod, (converted, np.where, np.logical_and, np.logical_or))
    max, min, abs, exp2, floor = np.maximum, np.minimum, np.abs, np.exp2, np.floor

    def __init__(self, threads=None):
        self.threads = threads

    def Parallel(self, *extents):
        return Grid(extents)

    def get_thread_binding(self):
        return np.arange(self.threads)

    def ceildiv(self, a, b):
        return -(-a // b)

    def infinity(self, dtype):
        return np.inf

    def use_swizzle(self, panel_size):
        pass

    def sync_threads(self):
        pass

    def import_source(self, source):
        pass

    def access_ptr(self, cells, access=None):
        return cells

    address_of = access_ptr

    def call_extern(self, dtype, name, *args):
        return natives.BY_NAME[name](*args)

    def alloc_shared(self, shape, dtype):
        return Cells(np.full(shape, np.nan), dtype)

    alloc_fragment = alloc_shared

    def alloc_var(self, dtype, init=0):
        return converted(init, dtype)

    def reshape(self, tile, shape):
        return tile.view(tile.data.reshape(shape))

    def fill(self, dst, value):
        box(dst).write(value)

    def clear(self, dst):
        box(dst).write(0)

    def copy(self, src, dst, add=False, **hints):
        src, dst = box(src), box(dst)
        for point, other in ((src, dst), (dst, src)):
            point.shape = point.shape or ((1,) * len(point.origin) + other.shape)[-len(point.origin) :]
        shorter, longer = sorted((src, dst), key=lambda side: len(side.shape))
        spare = longer.shape[: -len(shorter.shape)]
        if set(spare) <= {1}:  # it stays within both sides
            shorter.shape = tuple(map(min, longer.shape[len(spare) :], shorter.shape))
            longer.shape = spare + shorter.shape
        dst.write(src.read(), add)

    def atomic_add(self, dst, value):
        if isinstance(value, Cells | Box):
            self.copy(value, dst, add=True)
        else:
            dst.cells.write(dst.origin, value, Lanes.active, dst.cells.guarded, add=True)

    def atomic_max(self, dst, value):
        chosen = Lanes.active & dst.cells.inside(dst.origin, Lanes.active, dst.cells.guarded)
        chosen, value, *index = np.broadcast_arrays(chosen, value, *dst.origin)
        np.maximum.at(dst.cells.data, tuple(at[chosen] for at in index), value[chosen])

    def gemm(self, a, b, c, transpose_A=False, transpose_B=False, clear_accum=False, policy=None):
        left, right = (box(operand).read() for operand in (a, b))
        left, right = (exact(values.reshape(values.shape[-2:]), "float16") for values in (left, right))  # TF32 too
        start = 0 if clear_accum else c.values
        c.data[...] = product(left.T if transpose_A else left, right.T if transpose_B else right, start, c.dtype)

    def reduce(self, src, out, kind, dim, clear):
        values = np.abs(src.values) if kind.startswith("abs") else src.values
        fold = {"sum": np.add, "max": np.maximum, "min": np.minimum}[kind.removeprefix("abs")]
        result = total(values, src.dtype, dim) if fold is np.add else fold.reduce(values, dim)
        box(out).write(result if clear else fold(out.values, np.reshape(result, out.shape)))

    def cumsum(self, src, dst=None, dim=0, reverse=False, fold=np.add):
        values = box(src).read()
        if fold is np.add:
            total(values, box(src).cells.dtype, dim)
        flip = (lambda array: np.flip(array, dim)) if reverse else (lambda array: array)
        box(dst or src).write(flip(fold.accumulate(flip(values), dim)))

    def cummax(self, src, dst=None, dim=0, reverse=False):
        self.cumsum(src, dst, dim, reverse, np.maximum)


class Scalar(str):
    """One of Warp's types, which is also the cast to it."""

    def __call__(self, value):
        return converted(value, self)


class Warp:
    """Where values tie for a minimum or a maximum, the derivative is the second operand's, or the first element's."""

    float16, float32, float64, int32, int64 = map(Scalar, ("float16", "float32", "float64", "int32", "int64"))
    add, sub, mul, neg, where = np.add, np.subtract, np.multiply, np.negative, staticmethod(np.where)

    def __init__(self, position, numbers):
        self.position, self.numbers = position, numbers

    def tid(self):
        return self.position if len(self.position) > 1 else self.position[0]

    def vec2(self, *components):
        return components

    vec3 = vec4 = vec2

    def max(self, a, b):
        return np.where(np.real(a) > np.real(b), a, b)

    def min(self, a, b):
        return np.where(np.real(a) < np.real(b), a, b)

    def _tile(self, values, dtype):
        values = np.real(values) if "int" in dtype else values
        return Cells(np.array(exact(values, dtype), self.numbers, order="C", ndmin=1), dtype)

    def tile_zeros(self, shape, dtype, storage=None):
        return self._tile(np.zeros(shape), dtype)

    def tile_ones(self, shape, dtype, storage=None):
        return self._tile(np.ones(shape), dtype)

    def tile_arange(self, stop, dtype, storage=None):
        return self._tile(np.arange(stop), dtype)

    def tile(self, value):
        """A vector gives a row for each component."""
        rows = [np.where(Lanes.active, item, np.nan) for item in (value if isinstance(value, tuple) else [value])]
        return self._tile(rows if isinstance(value, tuple) else rows[0], "float32")

    def untile(self, tile):
        threads = np.arange(Lanes.active.size)
        return tile[threads] if len(tile.shape) == 1 else tuple(tile[row, threads] for row in range(tile.shape[0]))

    def tile_load(self, array, shape, offset, storage=None):
        return self._tile(Box(array, offset, shape).read(), array.dtype)

    def tile_load_indexed(self, array, indices, shape, offset, axis):
        index = list(Box(array, offset, shape).index())
        index[axis] = offset[axis] + indices.values.real.astype(int).reshape(index[axis].shape)
        return self._tile(array.read(index, np.True_, guarded=True), array.dtype)

    def tile_store(self, array, tile, offset):
        Box(array, offset, tile.shape).write(tile.values)

    def tile_assign(self, dst, src, offset):
        self.tile_view(dst, offset, src.shape).data[...] = src.values.copy()

    def tile_atomic_add(self, array, tile, offset):
        Box(array, offset, tile.shape).write(tile.values, add=True)

    def tile_view(self, tile, offset, shape):
        return tile[tuple(slice(start, start + extent) for start, extent in zip(offset, shape, strict=True))]

    def tile_transpose(self, tile):
        return tile.view(tile.data.T)

    def tile_broadcast(self, tile, shape):
        return tile.view(np.broadcast_to(tile.data, shape))

    def tile_reshape(self, tile, shape):
        return tile.view(tile.data.reshape(shape))

    def tile_astype(self, tile, dtype):
        return self._tile(tile.values, dtype)

    def tile_map(self, function, *tiles):
        return tiles[0].new(function(*(tile.values for tile in tiles)))

    def tile_sum(self, tile, axis=None):
        return tile.new(exact(total(tile.values, tile.dtype, axis), tile.dtype, may_be_missing=axis is not None))

    def tile_max(self, tile):
        return self.tile_reduce(self.max, tile)

    def tile_min(self, tile):
        return self.tile_reduce(self.min, tile)

    def tile_reduce(self, function, tile, axis=None):
        values = tile.values.ravel() if axis is None else np.moveaxis(tile.values, axis, 0)
        first = np.argmax(present(values.real * (1 if function == self.max else -1), -np.inf), 0, keepdims=True)
        return tile.new(exact(np.take_along_axis(values, first, 0)[0], tile.dtype, may_be_missing=axis is not None))

    def tile_argmax(self, tile):
        values = present(tile.values.real.ravel(), -np.inf)
        if np.sum(values == values.max()) > 1 or values.max() == -np.inf:
            raise Undefined("several elements are the largest")
        return self._tile(values.argmax(), "int32")

    def tile_argmin(self, tile):
        return self.tile_argmax(-tile)

    def tile_dot(self, a, b):
        return self.tile_sum(a * b)

    def tile_sort(self, keys, values):
        """Elements that exist change places among themselves. Equal keys come with equal values."""
        exist = ~np.isnan(keys.data)
        order = np.argsort(keys.data[exist].real)
        keys.data[exist], values.data[exist] = keys.data[exist][order], values.data[exist][order]

    def tile_scan_inclusive(self, tile):
        total(tile.values, tile.dtype)
        return tile.new(present(tile.values).cumsum().reshape(tile.shape) + 0 * tile.values.real)

    def tile_scan_exclusive(self, tile):
        return self.tile_scan_inclusive(tile) - tile

    def tile_scan_max_inclusive(self, tile):
        values = tile.values.ravel()
        peaks = np.maximum.accumulate(present(values.real, -np.inf))
        return tile.new(values[np.searchsorted(peaks, peaks)].reshape(tile.shape) + 0 * tile.values.real)

    def tile_matmul(self, a, b, out=None, alpha=1.0, beta=1.0):
        if out is None:
            return a.new(product(a.values * alpha, b.values, 0, a.dtype))
        out.data[...] = product(a.values * alpha, b.values, out.values * beta if beta else 0, out.dtype)
