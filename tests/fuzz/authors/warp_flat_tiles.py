"""Random flat launches of tile kernels in Warp's dialect. Most end in a partial block.

Tiles are made from the threads' own values, and go through every operation that loaded ones do.
"""

import math
from typing import ClassVar

from authors.tiles import listed
from authors.warp_tiles import WarpAuthor


class FlatAuthor(WarpAuthor):
    STATEMENTS: ClassVar = WarpAuthor.STATEMENTS | {
        **{"untile": 3, "position_of_extreme": 0.7, "reduce": 6, "scan": 2, "sort": 1, "add_tile": 2},
        **{"matmul": 1.5, "gemm_loop": 0.5, "threads_at_work": 1},
    }

    def __init__(self, rng):
        super().__init__(rng)
        self.STATEMENTS, self.is_like_gemm = type(self).STATEMENTS, False
        self.threads = self.pick([4, 7, 16, 24, 32, 32, 32, 33, 48, 64, 64, 100, 128])
        self.extents = [self.pick([2, 3, 3, 4]), self.threads, self.pick([1, 2, 5, 8, 16, self.threads])]
        self.dtypes = ["float32"] * 20 + self.dtypes
        last = self.pick([1, 2, self.threads - 1, self.threads, *[rng.randint(1, self.threads)] * 4])
        inner = self.pick([(), (), (), (3,), (8,), (self.threads,), (2, 3), (5, 1)])
        self.dim = (-(-(self.pick([0, 1, 1, 2]) * self.threads + last) // math.prod(inner)), *inner)
        self.grid = 1, -(-math.prod(self.dim) // self.threads)

    def shape(self, rank=None):
        rank = rank or self.pick([1, 2])
        return (self.threads,) if rank == 1 and self.chance(0.7) else super().shape(rank)

    def own_value(self):
        if self.chance(0.2):
            return f"wp.float32((point + {self.uniform()}) % 5 - 1)"
        shape, index = self.pick([(self.dim, self.axes()), ((math.prod(self.dim),), "point")])
        self.inputs.append(array := self.array("x", shape, "float32"))
        return f"{array}[{index}]{self.pick(['', '', ' + 3.0', ' - 3.0'])}"

    def load(self, shape=None, dtype=None, place=None, **options):
        *rows, columns = shape = shape or self.shape()
        if place or dtype not in (None, "float32") or columns != self.threads or rows not in ([], [2], [3], [4]):
            return super().load(shape, dtype, place, **options)
        if self.chance(0.6 if options.get("for_threads") else 0.2):
            return super().load(shape, "float32")
        value = f"wp.vec{rows[0]}({listed(self.own_value() for _ in range(rows[0]))})" if rows else self.own_value()
        return self.bind(shape, "float32", f"wp.tile({value})")

    def untile(self):
        tile = self.read(self.tile(self.pick([(self.threads,)] * 2 + [tuple(self.extents[:2])]), "float32"))
        self.say(f"{(name := self.name('own'))} = wp.untile({tile})")
        value = f"{name}[0] - {name}[{tile.shape[0] - 1}]" if len(tile.shape) == 2 else name
        self.say(f"{self.array('y', self.dim, 'float32')}[{self.axes()}] = {value}")

    def position_of_extreme(self):
        distinct = f"(thread * 11 + {self.uniform()}) % {self.threads} {self.pick(['+ 1', '- 200'])}"
        self.bind((1,), "int32", f"wp.tile_arg{self.pick(['min', 'max'])}(wp.tile(wp.float32({distinct})))")

    def axes(self):
        return listed(("row", "column", "layer")[: len(self.dim)])

    def opening(self):
        terms = (f"{axis} * {math.prod(self.dim[at + 1 :])}" for at, axis in enumerate(self.axes().split(", ")))
        lines = [f"{self.axes()} = wp.tid()", f"point = {' + '.join(terms).removesuffix(' * 1')}"]
        lines += ["by = 0", f"bx = point // {self.threads}", f"thread = point % {self.threads}"]
        if self.chance(0.15):
            guards = [f"point >= {self.rng.randrange(math.prod(self.dim))} + n", "point % 3 == 1", "thread < n"]
            lines, self.may_refuse = [*lines, f"if {self.pick(guards)}:", "    return"], True
        return lines, f'launch="flat", dim={self.dim}'
