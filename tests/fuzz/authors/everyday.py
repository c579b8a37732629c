"""Kernels as people first write them, which the tiler can retile: a grid over rows, columns and perhaps a batch.

Each block makes a tile (by loads, a loop of GEMMs or a running sum), works on it, and puts it away. The grid and the
loops may stop short of their arrays, which hold NaN from there on, or overhang them.
"""

import contextlib
from dataclasses import dataclass, replace

from checking import LAYOUTS, Array

from authors.tiles import Tile, Writer, listed

KINDS = {  # each with its share, and the tiles and counts of its rows and of its columns
    "plain": (45, ((1, 1, 1, 2, 3, 8, 16), (2, 3, 3, 4, 5, 9)), ((5, 8, 32, 64), (1, 1, 2, 3))),
    "columns": (5, ((4, 8, 33), (1, 2)), ((1,), (3, 8, 12))),
    "long rows": (12, ((1, 1, 2), (1, 2, 3)), ((64, 100, 256, 515, 2048), (1,))),
    "derived gemm": (14, ((16, 32), (2, 3)), ((16, 32), (1, 2, 3))),  # in float32, and Warp's with its gradient
    "gemm": (24, ((16, 16, 32), (1, 2, 3, 4)), ((16, 16, 32), (1, 2, 3))),
    "large gemm": (12, ((64,), (4, 5, 6)), ((16, 32), (2, 3))),  # its GEMMs are asynchronous, and its grid has waves
}


@dataclass(eq=False)
class Axis:
    """`count` tiles of `tile` elements, in arrays of `extent`. `place` is the number of the present one."""

    tile: int
    count: int
    extent: int
    place: str
    shift: str = ""

    @property
    def start(self):
        return f"{self.shift} + " * bool(self.shift) + self.place + f" * {self.tile}" * (self.tile > 1)


class Everyday(Writer):
    """What both dialects have in common. Each spells `load`, `zeros`, `combine`, `reduce`, `gemm`, `store` and more."""

    def __init__(self, rng):
        super().__init__(rng)
        self.depth, self.arrays, self.inputs, self.scalars = 1, {}, [], {}
        self.kind = rng.choices(list(KINDS), [share for share, *_ in KINDS.values()])[0]
        self.has_gemm, self.is_large = "gemm" in self.kind, self.kind == "large gemm"
        self.is_derived = self.kind == "derived gemm"
        self.ordered, self.is_tidy = (
            self.chance(0.3) and not self.is_derived,
            self.chance(0.9 if self.is_large else 0.6),
        )
        _, rows, cols = KINDS[self.kind]
        self.rows, self.cols = self.axis("row", *rows), self.axis("col", *cols)
        self.batch = [Axis(1, 2, 2 + self.chance(0.3), "b")] * self.chance(0.15)
        self.shape, self.grid = (self.rows.tile, self.cols.tile), [*self.batch, self.rows, self.cols]
        self.dtype = "float32" if not self.oddly(0.15) else "float16" if self.has_gemm else "int32"

    def oddly(self, probability):
        """Tile schedulers and interchange need kernels without surprises."""
        return self.chance(probability / (1 + 5 * (self.is_large or self.is_derived)))

    def axis(self, name, tiles, counts):
        tile, count = self.pick(tiles), self.pick(counts)
        spare = self.pick((0, 0, 8, 16, tile, -8) if self.is_tidy else (0, 1, 3, tile + 1, -1, -5))
        return Axis(tile, count, tile * count + (spare if spare > -tile else 0), name)

    @contextlib.contextmanager
    def under(self, heading):
        self.say(f"{heading}:")
        self.depth += 1
        yield
        self.depth -= 1

    def tile(self, shape, dtype=None):
        return Tile(self.name("t"), tuple(shape), dtype or self.dtype)

    def array(self, axes, dtype=None, is_input=True, **options):
        name, dtype = self.name("x" if is_input else "y"), dtype or self.dtype
        if "float" in dtype and is_input:
            options["used"] = tuple(axis.tile * axis.count for axis in axes)
            self.inputs.append(name)
        if not self.is_tidy and self.chance(0.1):
            options["layout"] = self.pick(LAYOUTS)
        self.arrays[name] = Array(tuple(axis.extent for axis in axes), dtype, **options)
        return name

    def entry(self, axis, low, high, **options):
        """An integer from a table, for the present place along an axis."""
        table = self.array([Axis(1, axis.count, axis.count, "")], "int32", low=low, high=high, **options)
        self.say(f"{(name := self.name('n'))} = {table}[{axis.place}]")
        return name

    def moved(self, axis):
        """Now and then, the tiles along it are taken in another order."""
        if not self.oddly(0.12):
            return axis
        if self.chance(0.3):
            return replace(axis, shift=self.entry(self.pick([*self.batch, Axis(1, 1, 1, "0")]), 0, 0))
        place = self.pick((None, None, f"({axis.count - 1} - {axis.place})"))
        return Axis(axis.tile, axis.count, axis.extent, place or self.entry(axis, 0, 0, shuffled=True))

    def loaded(self, *axes, dtype=None, **options):
        axes = [*self.batch * self.chance(0.8), *map(self.moved, axes)], len(axes)
        return self.load(self.array(axes[0], dtype), *axes, **options)

    def scalar(self, value):
        self.scalars[name := self.name("s")] = value
        return name

    def condition(self, *axes):
        axis = self.pick(axes)
        match self.pick(range(4)):
            case 0:
                return f"{self.entry(axis, -1, 2)} > 0"
            case 1:
                return f"{axis.place} < {self.scalar(axis.count - self.pick((0, 1, 2)))}"
            case 2:
                return f"{axis.start} + {axis.tile} <= {axis.extent}"
        return f"({' + '.join(axis.place for axis in axes)}) % 3 != 1"

    def guarded(self, probability, *axes):
        return self.under(f"if {self.condition(*axes)}") if self.oddly(probability) else contextlib.nullcontext()

    @contextlib.contextmanager
    def steps(self, tiles):
        axis = self.axis(
            self.name("k"), tiles, (1, 2, 3, 4, 4, 5, 7)[: 3 if self.is_large or max(tiles) > 64 else None]
        )
        start, stop = 0, self.pick([axis.count, "shape"] * 3 + ["scalar", "table", "causal"] * self.oddly(1))
        if stop == "causal" or (self.is_large and self.chance(0.4)):
            axis.count, axis.extent, stop = self.rows.count, self.rows.count * axis.tile, "row + 1"
        elif stop == "shape":
            stop = self.count_of(axis)
        elif stop == "scalar":
            stop = self.scalar(self.pick((axis.count, axis.count, axis.count - 1, 0, -3)))
        elif stop == "table":
            start, stop = self.pick((0, self.entry(self.rows, 0, 1))), self.entry(self.rows, -1, axis.count)
        with self.under(f"for {axis.place} in {self.loop(start, stop)}"), self.guarded(0.07, axis, self.rows):
            yield axis

    def count_of(self, axis):
        """Its number of tiles, from the shape of an array."""
        array = self.array([axis], "int32", is_input=False)
        if axis.extent // axis.tile == axis.count:
            return f"{self.run_time_extent(array)} // {axis.tile}"
        is_ragged = axis.extent < axis.tile * axis.count
        return f"({self.run_time_extent(array)} + {axis.tile - 1}) // {axis.tile}" if is_ragged else axis.count

    def body(self):
        with self.guarded(0.15, *self.grid):
            if self.kind == "long rows":
                value = self.loaded(self.rows, self.cols)
                value = self.combine("-", value, self.reduce(self.pick(("sum", "max")), value, 1), 0)
            else:
                value = self.product() if self.has_gemm else self.pick((self.plain, self.summed, self.summed))()
            for _ in range(self.pick((0, 1, 1, 2))):
                value = self.worked_on(value)
            for _ in range(self.pick((1, 1, 2))):
                with self.guarded(0.07, *self.grid):
                    self.put_away(value)

    def plain(self):
        if self.chance(0.8):
            return self.loaded(self.rows, self.cols)
        index = self.array([self.rows], "int32", low=0, high=self.rows.tile * self.rows.count - 1)
        return self.gathered(self.array([self.rows, self.cols]), index)

    def product(self):
        total, dtype = (
            self.zeros(self.shape),
            self.pick(("float16",) * (2 + 4 * self.is_large) * (not self.is_derived) + (self.dtype,)),
        )
        with (
            self.guarded(0.15, *self.grid),
            self.steps((32,) if self.is_large else self.pick([(16, 16, 32)] * 9 + [(128,)])) as k,
        ):
            for _ in range(1 + self.chance(0.15)):
                left, is_turned = self.loaded(self.rows, k, dtype=dtype, is_operand=True), self.chance(0.5)
                axes = [self.cols, k][:: 1 if is_turned else -1]
                experts = (
                    [Axis(1, 3, 3, self.entry(self.rows, 0, 2))] if self.oddly(0.1) else self.batch[: self.chance(0.5)]
                )
                right = self.load(self.array([*experts, *axes], dtype), [*experts, *axes], 2, is_operand=True)
                if self.chance(0.15):
                    right = self.combine("+", right, right, is_operand=True)
                self.gemm(left, right, new := self.zeros(self.shape) if self.chance(0.2) else total, is_turned, k)
                if new is not total:
                    self.accumulate("+", total, new)
        return total

    def summed(self):
        """A running sum, maximum or difference of tiles or of their rows, or one that decays, or a stream."""
        kind, along_rows = self.pick(("+", "+", "+", "max", "decay", "stream")), self.chance(0.5)
        total = self.zeros(self.shape[:1] if along_rows else self.shape)
        with self.steps((1, 4, 24, 32) if along_rows else (1,)) as k:
            axes = [self.rows, k] if along_rows else [k, self.rows, self.cols]
            term = self.load(self.array(axes), axes, 2)
            if kind == "stream" or self.chance(0.1):
                self.store(term, self.array([*self.batch, *[self.cols] * along_rows, *axes], is_input=False), axes, k)
            term = self.reduce("max" if kind == "max" else "sum", term, 1) if along_rows else term
            self.accumulate("+" if kind == "stream" else kind, total, term)
        return self.combine("+", self.loaded(self.rows, self.cols), total, 0) if along_rows else total

    def worked_on(self, value):
        along = self.pick((0, 1))
        match self.pick(range(5)):
            case 0:
                return self.combine(self.pick("+*"), value, self.loaded(self.rows, self.cols))
            case 1 | 2:
                return self.combine(self.pick("+*"), value, self.loaded([self.rows, self.cols][along]), along)
            case 3:
                return self.combine("-", value, self.reduce(self.pick(("sum", "max")), value, 1 - along), along)
        return self.combine("max", value, self.zeros(self.shape))

    def put_away(self, value):
        along, axes = self.pick((0, 1)), [*self.batch, self.moved(self.rows), self.cols]
        kept, other = [self.rows, self.cols][along], [self.cols, self.rows][along]
        match self.pick(range(8) if self.dtype == "int32" or not self.ordered else range(6)):
            case 0:
                axes = [*self.batch, Axis(1, other.count, other.count, other.place), kept]
                self.store(self.reduce("sum", value, 1 - along), self.array(axes, is_input=False), axes)
            case 1:
                self.store(self.combine("+", value, self.load(y := self.array(axes, is_input=False), axes, 2)), y, axes)
            case 6:
                self.add(self.reduce("sum", value, 1 - along), self.array([kept], is_input=False), [kept])
            case 7:
                axes = self.pick(([Axis(self.shape[0], 1, self.shape[0], "0"), self.cols], axes[-2:]))
                self.add(value, self.array(axes, is_input=False), axes)
            case _:
                self.store(value, self.array(axes, is_input=False), axes)

    def call(self, *options):
        arguments = listed(f'"{name}": {value!r}' for name, value in (self.arrays | self.scalars).items())
        arch = ['arch="sm_80"'] * self.chance(0.1 if self.is_large else 0.3)
        return f"check(kernel, {{{arguments}}}, {listed([*options, *arch, f'ordered={self.ordered}'])})"

    def places(self, axes, k=None):
        """A stream's array also has whichever axes of the grid its tiles ignore."""
        ignored = [*self.batch, *[self.cols] * (self.cols not in axes)] if k else []
        return [*(axis.place for axis in ignored), *(axis.start for axis in axes)]


class EverydayTileLang(Everyday):
    def program(self):
        self.dynamic, self.depth, self.allocations = set(), 2, []
        self.threads = self.pick((128, 128, 256, 64) if self.has_gemm else (32, 64, 128, 48))
        grid = self.grid[:: self.pick((1, -1))]
        counts = [self.count_of(axis) if self.chance(0.3) else axis.count for axis in grid]
        self.body()
        is_dynamic = self.chance(0.3)
        parameters = [
            f'{name}: T.Tensor(({self.extents(name, array, is_dynamic or name in self.dynamic)},), "{array.dtype}")'
            for name, array in self.arrays.items()
        ]
        return [
            f"def kernel({listed([*parameters, *(f'{name}: T.int32' for name in self.scalars)])}):",
            f"    with T.Kernel({listed(counts)}, threads={self.threads}) as ({listed(axis.place for axis in grid)}):",
            *self.allocations,
            *self.lines,
            self.call(),
        ]

    def extents(self, name, array, is_dynamic):
        return listed(f'T.dynamic("{name}_{at}")' if is_dynamic else n for at, n in enumerate(array.shape))

    def run_time_extent(self, array):
        self.dynamic.add(array)
        return f"{array}.shape[0]"

    def loop(self, start, stop):
        if self.has_gemm or self.chance(0.2):
            return f"T.Pipelined({start}, {stop}, num_stages={self.pick((1, 2, 3))})"
        return f"T.serial({start}, {stop})"

    def allocated(self, shape, dtype=None, is_operand=False):
        tile, scope = self.tile(shape, dtype), "shared" if is_operand or self.chance(0.1) else "fragment"
        self.allocations.append(f'        {tile} = T.alloc_{scope}({tile.shape}, "{tile.dtype}")')
        return tile

    def each(self, shape, statement):
        """`statement` is of the indices."""
        at = "ij"[: len(shape)]
        with self.under(f"for {listed(at)} in T.Parallel({listed(shape)})"):
            self.say(statement(list(at)))

    def element(self, array, places, at):
        outer, inner = places[: -len(at)], places[-len(at) :]
        return f"{array}[{listed([*outer, *(f'{start} + {i}' for start, i in zip(inner, at, strict=True))])}]"

    def zeros(self, shape):
        self.say(f"T.clear({(tile := self.allocated(shape))})")
        return tile

    def load(self, array, axes, rank, is_operand=False):
        tile = self.allocated([axis.tile for axis in axes[-rank:]], self.arrays[array].dtype, is_operand)
        if not self.oddly(0.15 if is_operand else 0.5):
            self.say(f"T.copy({array}[{listed(self.places(axes))}], {tile})")
        else:
            self.each(tile.shape, lambda at: f"{tile}[{listed(at)}] = {self.element(array, self.places(axes), at)}")
        return tile

    def gathered(self, array, index):
        tile = self.allocated(self.shape)
        self.each(
            self.shape, lambda _: f"{tile}[i, j] = {array}[{index}[{self.rows.start} + i], {self.cols.start} + j]"
        )
        return tile

    def store(self, tile, array, axes, k=None):
        places = self.places(axes, k)
        if self.chance(0.5):
            self.say(f"T.copy({tile}, {array}[{listed(places)}])")
        else:
            self.each(tile.shape, lambda at: f"{self.element(array, places, at)} = {tile}[{listed(at)}]")

    def add(self, tile, array, axes):
        kind, places = self.pick(("add", "add", "add", "max")), self.places(axes)
        if self.chance(0.2):
            self.each(tile.shape, lambda at: f"T.atomic_{kind}({array}[{listed([0] * len(at))}], {tile}[{listed(at)}])")
        else:
            self.each(
                tile.shape, lambda at: f"T.atomic_{kind}({self.element(array, places, at)}, {tile}[{listed(at)}])"
            )

    def spelt(self, kind, left, right):
        return {"max": f"T.max({left}, {right})", "decay": f"{right} - {left}"}.get(kind, f"{left} {kind} {right}")

    def combine(self, kind, tile, other, along=None, is_operand=False):
        is_in_place = not is_operand and self.chance(0.3) and kind == "max"
        result = tile if is_in_place else self.allocated(tile.shape, tile.dtype, is_operand)
        right = f"{other}[{'i, j' if along is None else 'ij'[along]}]"
        self.each(tile.shape, lambda _: f"{result}[i, j] = {self.spelt(kind, f'{tile}[i, j]', right)}")
        return result

    def accumulate(self, kind, total, term):
        own, new = (f"{tile}[{listed('ij'[: len(total.shape)])}]" for tile in (total, term))
        self.each(total.shape, lambda _: f"{own} = {self.spelt(kind, own, new)}")

    def reduce(self, kind, tile, axis):
        self.say(f'T.reduce({tile}, {(result := self.allocated([tile.shape[1 - axis]]))}, "{kind}", {axis}, True)')
        return result

    def gemm(self, left, right, total, is_turned, k):
        clears = f", clear_accum={k.place} == 0" * self.chance(0.15)
        self.say(f"T.gemm({left}, {right}, {total}, transpose_B={is_turned}{clears})")

    def plain(self):
        """Or in other spellings: an element for each thread, or a serial loop for each element."""
        if self.chance(0.5):
            return super().plain()
        axes, k = [self.rows, self.cols], self.axis("k", (1,), (16, 19, 40))
        if self.chance(0.5):
            x, y, places = self.array(axes), self.array([*self.batch, *axes], is_input=False), self.places(axes)
            parts = -(-self.shape[1] // self.threads)
            with self.under(f"for i in T.serial({self.shape[0]})"), self.under(f"for part in T.serial({parts})"):
                self.say(f"at = part * {self.threads} + T.get_thread_binding()")
                with self.under(f"if at < {self.shape[1]}"):
                    target = self.element(y, self.places([*self.batch, *axes]), ["i", "at"])
                    self.say(f"{target} = {self.element(x, places, ['i', 'at'])} * 2")
            return super().plain()
        total, left, right = self.zeros(self.shape), self.array([self.rows, k]), self.array([k, self.cols])
        with self.under(f"for i, j in T.Parallel{self.shape}"), self.under(f"for k in T.serial({self.count_of(k)})"):
            self.say(f"{total}[i, j] += {left}[{self.rows.start} + i, k] * {right}[k, {self.cols.start} + j]")
        return total


class EverydayWarp(Everyday):
    def program(self):
        is_flat = self.kind == "plain" and self.chance(0.25)
        self.flat_body() if is_flat else self.body()
        arrays = (f"{name}: wp.array(dtype=wp.{a.dtype}, ndim={len(a.shape)})" for name, a in self.arrays.items())
        dim = tuple(axis.count for axis in self.grid)
        options = [f"dim={dim}", f"threads={self.pick((32, 64, 128, 128))}", *['launch="flat"'] * is_flat]
        inputs = [name for name in self.inputs if self.arrays[name].dtype == "float32"]
        options += [f"gradients={inputs}"] * (
            bool(inputs) and not self.ordered and not self.is_large and not self.oddly(0.4)
        )
        return [
            f"def kernel({listed([*arrays, *(f'{name}: int' for name in self.scalars)])}):",
            f"    {listed(axis.place for axis in self.grid)}{', thread' * (not is_flat)} = wp.tid()",
            *self.lines,
            self.call(*options),
        ]

    def flat_body(self):
        """A thread for each element."""
        self.rows, self.cols = self.axis("row", (1,), (3, 7, 12)), self.axis("col", (1,), (5, 20, 32, 72))
        self.grid, k = [self.rows, self.cols], self.axis("k", (1,), (3, 16, 21))
        for axis in (*self.grid, k):
            axis.extent = max(axis.extent, axis.count)
        with self.guarded(0.3, *self.grid):
            self.say(f"value = {self.array(self.grid)}[row, col] * {self.array([self.cols])}[col]")
            if self.chance(0.4):
                with self.under(f"for k in range(int({self.count_of(k)}))"):
                    self.say(f"value += {self.array([self.rows, k])}[row, k] * {self.array([k, self.cols])}[k, col]")
            axes = self.pick([self.grid, self.grid[::-1], *[[self.cols], [self.rows]] * (not self.ordered)])
            target = f"{self.array(axes, is_input=False)}[{listed(axis.place for axis in axes)}]"
            self.say(f"{target} {'=' if len(axes) > 1 else '+='} value")

    def run_time_extent(self, array):
        return f"{array}.shape[0]"

    def loop(self, start, stop):
        return f"range({start}, int({stop}))"

    def defined(self, shape, value, dtype=None):
        self.say(f"{(tile := self.tile(shape, dtype))} = {value}")
        return tile

    def window(self, array, places, rank):
        return f"{array}{f'[{listed(places[:-rank])}]' * (len(places) > rank)}", f"offset=({listed(places[-rank:])},)"

    def zeros(self, shape):
        return self.defined(shape, f"wp.tile_zeros(shape={tuple(shape)}, dtype=wp.{self.dtype})")

    def load(self, array, axes, rank, is_operand=False):
        shape, (part, offset) = tuple(axis.tile for axis in axes[-rank:]), self.window(array, self.places(axes), rank)
        return self.defined(shape, f"wp.tile_load({part}, shape={shape}, {offset})", self.arrays[array].dtype)

    def gathered(self, array, index):
        rows, offset = self.load(index, [self.rows], 1), f"offset=(0, {self.cols.start})"
        return self.defined(self.shape, f"wp.tile_load_indexed({array}, {rows}, {self.shape}, {offset}, axis=0)")

    def store(self, tile, array, axes, k=None, verb="store"):
        part, offset = self.window(array, self.places(axes, k), len(tile.shape))
        self.say(f"wp.tile_{verb}({part}, {tile}, {offset})")

    def add(self, tile, array, axes):
        self.store(tile, array, axes, verb="atomic_add")

    def combine(self, kind, tile, other, along=None, is_operand=False):
        if along is not None:
            column = f"wp.tile_reshape({other}, {(self.shape[0], 1)})"
            other = f"wp.tile_broadcast({other if along else column}, {self.shape})"
        function = {"+": "add", "-": "sub", "*": "mul"}.get(kind, kind)
        return self.defined(tile.shape, f"wp.tile_map(wp.{function}, {tile}, {other})", tile.dtype)

    def accumulate(self, kind, total, term):
        spelt = {"max": f"= wp.tile_map(wp.max, {total}, {term})", "decay": f"= {term} - {total}"}
        self.say(f"{total} {spelt.get(kind) or self.pick((f'+= {term}', f'= {total} + {term}'))}")

    def reduce(self, kind, tile, axis):
        call = f"wp.tile_sum({tile}" if kind == "sum" else f"wp.tile_reduce(wp.max, {tile}"
        return self.defined([tile.shape[1 - axis]], f"{call}, axis={axis})")

    def gemm(self, left, right, total, is_turned, k):
        self.say(f"wp.tile_matmul({left}, {f'wp.tile_transpose({right})' if is_turned else right}, {total})")
