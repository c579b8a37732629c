"""What writing a random kernel takes in either dialect: its arrays, its control flow, and what each thread does.

The grid is `by` x `bx`, and each block stores only to its own part of an array. A tile is stored when its scope ends
unless something has read it since it last changed, so all work is observed.
"""

import contextlib
import itertools
import math
from dataclasses import dataclass

from checking import LAYOUTS, Array

ODD_EXTENTS = (1, 2, 3, 4, 5, 7, 8, 12, 16, 20, 24, 31, 32, 33, 48, 64, 100)
TENSOR_EXTENTS = ((16, 32, 48, 64, 64, 64, 128, 128, 192), (8, 16, 24, 32, 32, 64, 64, 96, 128), (16, 32, 32, 64))
ODD_THREADS = (1, 7, 24, 32, 33, 48, 64, 64, 96, 100, 128, 160, 256)
TENSOR_THREADS = (32, 64, 96, 128, 128, 128, 128, 256, 256, 100)
DEEPEST = 3


@dataclass(eq=False)
class Tile:
    name: str
    shape: tuple
    dtype: str
    scope: str = ""
    base: "Tile | None" = None  # whose memory it is a view of
    unread: bool = True

    @property
    def root(self):
        return self.base or self

    def __str__(self):
        return self.name


def listed(items):
    return ", ".join(map(str, items))


class Writer:
    """Lines of code, drawn at random. `STATEMENTS` has the weight of each method that writes a statement."""

    def __init__(self, rng):
        self.rng, self.pick = rng, rng.choice
        self.lines, self.depth, self.numbers = [], 0, itertools.count()
        self.may_refuse = False  # whether it has written something that the compiler is free to refuse

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, stem):
        return f"{stem}{next(self.numbers)}"

    def say(self, line):
        self.lines.append("    " * self.depth + line)

    def statements(self, fewest, most):
        for _ in range(self.rng.randint(fewest, most)):
            allowed = {name: weight for name, weight in self.STATEMENTS.items() if self.allows(name)}
            getattr(self, self.rng.choices(list(allowed), list(allowed.values()))[0])()


class Author(Writer):
    """A dialect adds `load`, `store`, `reload`, `cast`, `variable`, `loop_heading`, `text` and `STATEMENTS`."""

    wraps_negatives = False  # whether an index that is provably negative counts from the end

    def __init__(self, rng):
        super().__init__(rng)
        self.for_tensor_cores = self.chance(0.45)
        self.is_tidy = self.chance(0.8 if self.for_tensor_cores else 0.35)  # so that the fast variant fits
        self.extents = [self.pick(sizes) for sizes in (TENSOR_EXTENTS if self.for_tensor_cores else [ODD_EXTENTS] * 3)]
        self.threads = self.pick(TENSOR_THREADS if self.for_tensor_cores else ODD_THREADS)
        self.grid = self.pick([(1, 1), (1, 2), (2, 1), (1, 3), (2, 2)] * 3 + [(2, 5), (5, 1)])
        self.arch = self.pick(["sm_90a", "sm_90a", "sm_80"])
        if self.for_tensor_cores and self.chance(0.3):  # where warpgroups ping-pong and GEMMs run on
            self.extents, self.threads = [128, self.pick([16, 32, 64]), self.pick([16, 32, 64])], 256
            self.arch, self.is_tidy = "sm_90a", True
        self.is_like_gemm = self.for_tensor_cores and self.chance(0.25)
        if self.is_like_gemm:  # where blocks multicast, tiles are paired, and mma operands are double-buffered
            result = [128, 128] if self.arch == "sm_80" else [self.pick([64, 128]), self.pick([64, 96, 128])]
            self.extents = [*result, self.pick([16, 32, 64])]
            self.grid, self.threads, self.is_tidy = self.pick([(2, 2), (3, 1), (4, 3), (5, 2)]), 128, True
        self.arguments = {"n": self.pick([0, 1, 1, 2, 3, 5]), "table": Array((8,), "int32", low=0, high=3)}
        self.tiles, self.counters, self.stored, self.inputs = [], [], [], []

    @contextlib.contextmanager
    def block(self, heading, counter=None):
        self.say(heading)
        self.depth += 1
        tiles, counters, length = len(self.tiles), len(self.counters), len(self.lines)
        self.counters += [counter] * bool(counter)
        yield
        self.finish(tiles)
        if len(self.lines) == length:
            self.store(self.tile())
        del self.tiles[tiles:], self.counters[counters:]
        self.depth -= 1

    def finish(self, first=0):
        for tile in self.tiles[first:]:
            if tile.unread and self.is_like_gemm and tile.dtype == "float32" and self.chance(0.3):
                self.add_tile(tile)
            elif tile.unread:
                self.store(tile)

    def allows(self, statement):
        return self.depth < DEEPEST - 1 or not statement.endswith(("loop", "branch"))

    # Values that all threads share.

    def uniform(self):
        """A small number, never negative."""
        return self.pick(["bx", "by", "0", "1", "n", f"table[{self.pick(['bx', 'by', 'n'])}]", *self.counters * 4])

    def condition(self):
        if self.tiles and self.chance(0.15):
            tile = self.read(self.pick(self.tiles))
            element = f"{tile}[{', '.join(str(self.rng.randrange(extent)) for extent in tile.shape)}]"
            return f"{self.cast(element, tile.dtype, 'int32')} >= 0"
        value = self.pick(["bx", "by", "n", "table[bx]", *self.counters * 4])
        return self.pick([f"{value} % 2 == 0", f"{value} > 0", f"{value} < 2", f"{value} != 1"])

    def trips(self):
        if self.is_like_gemm:
            return self.pick(["3", "5", "6", "n", "n + 2", "bx + 1", "2 * bx + 2"])
        return self.pick(["0", "1", "2", "3", "3", "5", "6", "n", "n", "n + 2", "bx + 1", "table[by]", *self.counters])

    def offset(self, extent, along=None):
        start = f"{along or self.uniform()} * {extent}"
        shift = self.pick([0] * 5 + ([16, -16] if self.is_tidy else [1, -1, 2, -3, 4, 8]))
        if shift < 0 and start[0].isdigit():  # a constant index below zero would count from the end
            return start
        if self.wraps_negatives:  # so would one that is below zero in every block and pass
            shift = max(shift, -extent)
        return f"{start} {'+' if shift > 0 else '-'} {abs(shift)}" if shift else start

    # Tiles and arrays.

    def shape(self, rank=None):
        rank = rank or self.pick([1, 2, 2, 2])
        m, n, k = self.extents
        return self.pick([(m, n), (m, n), (m, k), (k, n), (n, m)] if rank == 2 else [(m,), (m,), (n,), (k,)])

    def tile(self, shape=None, dtype=None, fits=lambda tile: True, **options):
        """One that holds values: usually one in scope, or else a new one."""
        known = [t for t in self.tiles if shape in (None, t.shape) and dtype in (None, t.dtype) and fits(t)]
        if known and self.chance(0.85):
            return self.pick(known + known[-2:] + [tile for tile in known if tile.unread])
        return self.load(shape, dtype, **options)

    def define(self, shape, dtype, **facts):
        self.tiles.append(Tile(self.name("t"), tuple(shape), dtype, **facts))
        return self.tiles[-1]

    def read(self, tile):
        tile.unread = False
        return tile

    def written(self, tile):
        tile.root.unread = True
        return tile

    def array(self, stem, shape, dtype):
        if self.is_tidy and len(shape) > 1:
            shape = (*shape[:-1], -(-shape[-1] // 16) * 16)
        layout = "dense" if self.is_tidy or self.chance(0.7) else self.pick(LAYOUTS)
        self.arguments[name := self.name(stem)] = Array(tuple(shape), dtype, layout)
        return name

    def ragged(self, extent):
        return max(1, extent - self.pick([0, 0, 0, 1, 3, 4, 8, 16]))

    def input(self, shape, dtype):
        """An array that nothing writes, a few tiles large."""
        known = [
            x for x in self.inputs if (len(self.arguments[x].shape), self.arguments[x].dtype) == (len(shape), dtype)
        ]
        if known and self.chance(0.25):
            return self.pick(known)
        self.inputs.append(self.array("x", [self.ragged(n * self.pick([2, 3, 4, 6])) for n in shape], dtype))
        return self.inputs[-1]

    def output(self, shape, dtype):
        """An array, and the corner of this block's part of it. Each pass of a loop may have a part of its own."""
        (rows, columns), (height, width) = self.grid, (1, *shape)[-2:]
        row = "by"
        if self.counters and len(shape) == 2 and self.chance(0.6):
            row, rows = f"({self.counters[-1]} * {rows} + by)", rows * 4
        extents = self.ragged(rows * height) if len(shape) == 2 else rows, self.ragged(columns * width)
        corner = self.offset(height, row) if len(shape) == 2 else row, self.offset(width, "bx")
        return self.array("y", extents, dtype), corner

    def remember(self, array, corner, shape):
        if not any(counter in corner[0] for counter in self.counters):
            self.stored.append((array, corner, shape))

    def revisit(self):
        """Load or store a part that this block has stored, perhaps through another argument that is the same array."""
        if not self.stored:
            return self.store(self.tile())
        array, corner, shape = self.pick(self.stored)
        dtype = self.arguments[array].dtype
        if self.may_alias and self.chance(0.4):
            self.arguments[alias := self.name("same")] = array
            array = alias
        if self.chance(0.7):
            self.load(shape, dtype, place=(array, corner))
        else:
            self.store(self.tile(shape, dtype), place=(array, corner))

    # Control flow.

    def loop(self):
        with self.counted() as _:
            self.statements(1, 3)

    @contextlib.contextmanager
    def counted(self, pipelined=False):
        counter, trips = self.name("k"), self.trips()
        bounds = self.pick([trips] * 6 + [f"1, {trips}", f"0, {trips}, 2", f"{trips}, 0, -1"])
        with self.block(self.loop_heading(counter, bounds, pipelined), counter):
            yield counter

    def while_loop(self):
        counter = self.variable("int32", "0")
        with self.block(f"while {counter} < {self.trips()}:", counter):
            self.statements(1, 2)
            self.say(f"{counter} = {counter} + 1")

    def branch(self):
        with self.block(f"if {self.condition()}:"):
            self.statements(1, 2)
        if self.chance(0.4):
            with self.block("else:"):
                self.statements(1, 2)

    # What each thread does by itself.

    def element(self, tile, flat):
        index = [f"({flat}) // {tile.shape[1]}", f"({flat}) % {tile.shape[1]}"] if len(tile.shape) == 2 else [flat]
        return f"{tile}[{', '.join(index)}]"

    def thread_value(self, tiles, dtype):
        tile = self.read(self.pick(tiles))
        place = self.pick(["thread", "thread + 1", "thread * 3 + n", "thread // 2", "0", "n", "thread + 32"])
        value = self.cast(self.element(tile, f"({place}) % {math.prod(tile.shape)}"), tile.dtype, dtype)
        return f"{value} + {self.cast('thread % 3', 'int32', dtype)}" if self.chance(0.3) else value

    def thread_test(self):
        limit = self.rng.randint(1, self.threads)
        return self.pick([f"thread < {limit}", f"thread >= {limit}", "thread % 2 == 0", "thread % 3 != n % 3"])

    def threads_at_work(self):
        tiles = [self.tile(fits=self.suits_threads, for_threads=True) for _ in range(2)]
        own = self.variable("float32", self.cast("thread % 4", "int32", "float32"))
        for _ in range(self.rng.randint(1, 3)):
            self.thread_statement(tiles, own, 0)
        self.keep(own)

    def thread_statement(self, tiles, own, depth):
        tile = self.pick(tiles)
        size, value, i = math.prod(tile.shape), self.thread_value(tiles, tile.dtype), self.name("i")

        def nested(heading):
            with self.block(heading):
                for _ in range(self.rng.randint(1, 2)):
                    self.thread_statement(tiles, own, depth + 1)

        match self.rng.randrange(9 if depth < 2 else 6):
            case 0:
                self.say(f"{own} = {own} + {self.thread_value(tiles, 'float32')}")
            case 1 | 2:
                place = self.pick(["thread", f"{size - 1} - thread", f"(thread + n) % {size}"])
                value = self.pick([value, value, self.cast(own, "float32", tile.dtype)])
                with self.block(f"if thread < {size}:"):
                    self.say(f"{self.element(self.written(tile), place)} = {value}")
            case 3:
                with self.block(f"for {i} in range(thread, {size}, {self.threads}):"):
                    self.say(f"{self.element(self.written(tile), i)} = {self.element(tile, i)} + {value}")
            case 4:
                self.add_atomically(self.element(self.written(tile), f"thread % {min(size, 5)}"), tile.dtype)
            case 5:
                half = self.variable("int32", str(min(size // 2, self.threads, 8)))
                with self.block(f"while {half} > 0:"):
                    with self.block(f"if thread < {half}:"):
                        mine = self.element(self.written(tile), "thread")
                        self.say(f"{mine} = {mine} + {self.element(tile, f'thread + {half}')}")
                    self.say(f"{half} = {half} // 2")
            case 6 | 7:
                nested(f"if {self.thread_test()}:")
                if self.chance(0.5):
                    nested("else:")
            case 8:
                nested(f"for {i} in range({self.pick(['thread % 3', 'n', '2', 'thread // 32'])}):")

    def program(self):
        if self.is_like_gemm:
            self.gemm_loop()
        self.statements(*(0, 1) if self.is_like_gemm else (1, 4))
        self.finish()
        if not self.lines:
            self.store(self.tile())
        return self.text()
