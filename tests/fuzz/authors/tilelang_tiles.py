"""Random kernels in TileLang's dialect."""

import math
from typing import ClassVar

from checking import Array

from authors.tiles import Author, listed

GEMM_TYPES = [("float16", "float32")] * 6 + [("bfloat16", "float32")] * 2 + [("float32", "float32")] * 2
GEMM_TYPES += [("int8", "int32"), ("float8_e4m3fn", "float32"), ("float8_e5m2", "float32")]
GEMM_TYPES += [("float16", "float16"), ("float64", "float64")]
ARITHMETIC = ("float32", "float64", "int32", "int64")


class TileLangAuthor(Author):
    DTYPES = ("float32", "float32", "float32", "float16", "bfloat16", "int32", "float64", "int16", "int64", "int8")
    STATEMENTS: ClassVar = {
        **{"load": 1, "revisit": 2, "parallel": 7, "serial_fold": 1, "copy": 2, "fill": 1, "reduce": 3, "scan": 2},
        **{"gemm": 2, "gemm_loop": 3, "attention_loop": 1, "loop": 3, "while_loop": 0.5, "branch": 2},
        **{"threads_at_work": 1.5, "add_tile": 0.7, "reshape": 0.5, "group_branch": 2},
        **{"short_copy": 1, "overlapping_copy": 1, "parallel_sum": 1},
    }
    may_alias = wraps_negatives = True

    def __init__(self, rng):
        super().__init__(rng)
        self.declarations, self.in_group = [], False
        if self.for_tensor_cores:
            self.STATEMENTS = self.STATEMENTS | {
                "gemm_loop": 9,
                "attention_loop": 4,
                "gemm": 4,
                "threads_at_work": 1,
            }

    def cast(self, value, source, dtype):
        return value if source == dtype else f'T.cast({value}, "{dtype}")'

    def variable(self, dtype, initial):
        self.say(f'{(name := self.name("v"))} = T.alloc_var("{dtype}", init={initial})')
        return name

    def loop_heading(self, counter, bounds, pipelined):
        if bounds.count(",") < 2 and self.chance(0.9 if pipelined else 0.5):
            return f"for {counter} in T.Pipelined({bounds}, num_stages={self.pick([0, 1, 2, 2, 3, 3, 4, 5])}):"
        return f"for {counter} in {self.pick(['range', 'T.serial'])}({bounds}):"

    def allocate(self, shape=None, dtype=None, scope=None):
        shape, dtype = shape or self.shape(), dtype or self.pick(self.DTYPES)
        tile = self.define(shape, dtype, scope=scope or self.pick(["shared", "fragment"]))
        declare = self.declarations.append if self.chance(0.7) else self.say
        declare(f'{tile} = T.alloc_{tile.scope}({tile.shape}, "{dtype}")')
        return tile

    def destination(self, shape, dtype=None, avoid=()):
        """A tile that is about to be overwritten."""
        known = [t for t in self.tiles if t.shape == shape and dtype in (None, t.dtype) and "float8" not in t.dtype]
        known = [tile for tile in known if all(tile.root is not other.root for other in avoid)]
        return self.written(self.pick(known)) if known and self.chance(0.5) else self.allocate(shape, dtype)

    def load(self, shape=None, dtype=None, scope=None, place=None, along=(None, None), for_threads=False):
        if for_threads:
            dtype, scope = self.pick(["float32", "int32"]), "shared"
        tile = self.allocate(shape, dtype, scope)
        if place is None:
            corner = [self.offset(extent, axis) for extent, axis in zip(tile.shape, along, strict=False)]
            batch = [self.uniform()] * self.chance(0.2)
            stored = self.pick(self.DTYPES) if self.chance(0.1) else tile.dtype
            place = self.input((1,) * len(batch) + tile.shape, stored), batch + corner
        self.say(f"T.copy({place[0]}[{listed(place[1])}], {tile})")
        return tile

    def store(self, tile, place=None):
        array, corner = place or self.output(tile.shape, self.pick([tile.dtype] * 4 + ["float32"]))
        if not place:
            self.remember(array, corner, tile.shape)
        if tile.scope == "fragment" and self.chance(0.2):
            self.say(f"T.copy({self.read(tile)}, {(tile := self.allocate(tile.shape, tile.dtype, 'shared'))})")
        self.say(f"T.copy({self.read(tile)}, {array}[{listed(corner)}])")

    def add_tile(self, tile=None):
        tile = self.read(tile or self.tile(dtype=self.pick(["float32", "int32"])))
        array = self.array("y", [self.ragged(2 * extent) for extent in tile.shape], tile.dtype)
        self.say(f"T.atomic_add({array}[{listed(self.offset(extent) for extent in tile.shape)}], {tile})")

    def part(self, tile, shape):
        starts = [self.rng.randint(0, whole - extent) for whole, extent in zip(tile.shape, shape, strict=True)]
        return f"{tile}[{listed(f'{start}:{start + n}' for start, n in zip(starts, shape, strict=True))}]"

    def copy(self):
        src = self.read(self.tile())
        if self.chance(0.6):
            return self.say(f"T.copy({src}, {self.destination(src.shape, avoid=[src])})")
        dst = self.tile(fits=lambda t: len(t.shape) == len(src.shape) and t.root is not src.root)
        if len(dst.shape) == len(src.shape):
            shape = [self.rng.randint(1, min(pair)) for pair in zip(src.shape, dst.shape, strict=True)]
            self.say(f"T.copy({self.part(src, shape)}, {self.part(self.written(dst), shape)})")

    def short_extents(self, shape):
        """Some are known only at run time, and may be zero."""
        count = self.pick(["n", "bx", "table[by]", *self.counters])
        return [self.pick([n, self.rng.randint(1, n), f"T.min({count} * {n // 3 + 1}, {n})"]) for n in shape]

    def short_copy(self):
        """A copy stops where the slice that it writes does."""
        src = self.read(self.tile(fits=lambda tile: "float8" not in tile.dtype))
        array, corner = self.output(src.shape, src.dtype)
        extents = ["1"] * (2 - len(src.shape)) + self.short_extents(src.shape)
        ends = listed(f"{start}:{start} + {n}" for start, n in zip(corner, extents, strict=True))
        self.say(f"T.copy({src}, {array}[{ends}])")

    def overlapping_copy(self):
        """It reads all of its source first, in a tile or in this block's part of an array."""
        if self.chance(0.5):
            tile = self.written(self.tile())
            shape = [self.rng.randint(max(1, n - 9), n) for n in tile.shape]
            return self.say(f"T.copy({self.part(tile, shape)}, {self.part(tile, shape)})")
        shape = self.shape()
        array = self.array("y", (*self.grid, *(n + 8 for n in shape)), self.pick(self.DTYPES))
        starts = [[self.pick(["0", "0", "1", "4", "8", "n"]) for _ in shape] for _ in range(2)]
        sides = (listed(f"{at}:{at} + {n}" for at, n in zip(side, shape, strict=True)) for side in starts)
        return self.say(f"T.copy({listed(f'{array}[by, bx, {side}]' for side in sides)})")

    def fill(self):
        tile = self.written(self.tile())
        value = self.pick([self.uniform(), f"{tile}[{listed(map(self.rng.randrange, tile.shape))}]"])
        target = self.pick([tile, self.part(tile, [self.rng.randint(1, extent) for extent in tile.shape])])
        self.say(f"T.fill({target}, {value})")

    def reshape(self):
        tile = self.tile(self.shape(2))
        shape = self.pick([tile.shape[::-1], (math.prod(tile.shape),)])
        self.say(f"{self.define(shape, tile.dtype, scope=tile.scope, base=tile.root)} = T.reshape({tile}, {shape})")

    # Parallel loops.

    def index(self, extent, axes):
        """Somewhere along an axis of a tile, usually at a loop variable that covers it."""
        matching = [axis for axis, size in axes.items() if size == extent]
        if matching and self.chance(0.8):
            return self.pick(matching)
        axis = self.pick(list(axes))
        forms = [f"({axis} + 1)", f"{axis} // 2", f"({axis} + {self.uniform()})", f"({axes[axis] - 1} - {axis})", axis]
        return self.pick([f"{form} % {extent}" for form in forms] + [str(self.rng.randrange(extent))])

    def operand(self, axes, dtype, own):
        """`own` holds the tiles that the loop writes, each with the only index at which it may be read."""
        tiles = [tile for tile in self.tiles if tile in own or all(tile.root is not other.root for other in own)]
        tiles = [tile for tile in tiles if own.get(tile, True)]
        alike = [tile for tile in tiles if set(tile.shape) <= set(axes.values())]
        if tiles and self.chance(0.75):
            tile = self.read(self.pick(alike if alike and self.chance(0.8) else tiles))
            plain = tile.shape == tuple(axes.values()) and self.chance(0.8)
            index = own.get(tile) or listed(axes if plain else (self.index(extent, axes) for extent in tile.shape))
            return self.cast(f"{tile}[{index}]", tile.dtype, dtype)
        if self.chance(0.7):
            used = self.pick([list(axes), list(axes), list(axes)[::-1], list(axes)[-1:], list(axes)[:1]])
            array = self.input([axes[axis] for axis in used], stored := self.pick(self.DTYPES))
            index = listed(f"{self.offset(axes[axis])} + {axis}" for axis in used)
            return self.cast(f"{array}[{index}]", stored, dtype)
        return self.cast(f"({self.pick(list(axes))} + {self.uniform()}) % 5", "int32", dtype)

    def test(self, axes):
        first, last = next(iter(axes)), list(axes)[-1]
        tests = [f"{last} + {self.offset(axes[last])} <= {first} + {self.offset(axes[first])}", f"{first} % 2 == 0"]
        return self.pick([*tests, f"{last} < n * 3", f"{first} >= {axes[first] // 2}"])

    def expression(self, axes, dtype, own, depth=2):
        if depth == 0 or self.chance(0.25):
            return self.operand(axes, dtype, own)
        a, b = (self.expression(axes, dtype, own, depth - 1) for _ in range(2))
        forms = [f"({a} + {b})", f"({a} + {b})", f"({a} - {b})", f"{a} * {b}", f"T.max({a}, {b})"]
        forms += [f"T.if_then_else({self.test(axes)}, {a}, {b})", f"T.if_then_else({a} > 0, {b}, {a})"]
        wrapped = self.cast(f"({self.cast(f'({a} - {b})', dtype, 'int32')} % 7 - 3)", "int32", dtype)
        return self.pick([*forms, wrapped, wrapped])

    def parallel(self):
        shape = self.tile().shape
        axes, known = dict(zip((self.name("i"), self.name("j")), shape, strict=False)), list(self.tiles)
        own, targets = {}, []
        for _ in range(self.pick([1, 1, 1, 2, 3])):
            if self.chance(0.25):
                array, corner = self.output(shape, self.pick(["float32", "float32", "float16", "int32"]))
                self.remember(array, corner, shape)
                moves = ["0"] * (2 - len(shape)) + list(axes)
                targets.append(f"{array}[{listed(map(' + '.join, zip(corner, moves, strict=True)))}]")
                continue
            order = self.pick([1] * 6 + [-1])
            tile = self.destination(shape[::order], avoid=own)
            index = listed(list(axes)[::order])
            own[tile] = index if tile in known else None
            targets.append(f"{tile}[{index}]")
        is_whole = None in own.values()
        extents = [self.pick([n] * 5 + [self.rng.randint(1, n)] * (not is_whole)) for n in shape]
        with self.block(f"for {listed(axes)} in T.Parallel({listed(extents)}):"):
            for target in targets:
                value = self.expression(axes, self.pick(ARITHMETIC[:1] * 3 + ARITHMETIC), own)
                if self.chance(0.2):
                    self.say(f"{(name := self.name('value'))} = {value}")
                    value = name
                if not is_whole and self.chance(0.25):
                    with self.block(f"if {self.test(axes)}:"):
                        self.say(f"{target} = {value}")
                else:
                    self.say(f"{target} = {value}")
        for tile in own:
            self.written(tile)

    def serial_fold(self):
        src, axis, i, k = self.tile(self.shape(2)), self.pick([0, 1]), self.name("i"), self.name("j")
        dst = self.tile((src.shape[axis],), "float32", fits=lambda tile: tile.root is not src.root)
        count = self.pick([src.shape[1 - axis], f"T.min(n, {src.shape[1 - axis]})"])
        with self.block(f"for {i} in T.Parallel({dst.shape[0]}):"), self.block(f"for {k} in T.serial({count}):"):
            element = f"{self.read(src)}[{listed((i, k)[:: 1 - 2 * axis])}]"
            self.say(f"{self.written(dst)}[{i}] += {self.cast(element, src.dtype, 'float32')}")

    def parallel_sum(self):
        src, axis, self.may_refuse = self.read(self.tile(self.shape(2))), self.pick([0, 1]), True
        axes = dict(zip((self.name("i"), self.name("j")), src.shape, strict=True))
        if self.chance(0.7):
            dst = self.written(self.tile((src.shape[axis],), "float32", fits=lambda tile: tile.root is not src.root))
            total = f"{dst}[{list(axes)[axis]}]"
        else:
            total = f"{self.array('y', (*self.grid, src.shape[axis]), 'float32')}[by, bx, {list(axes)[axis]}]"
        value = self.cast(f"{src}[{listed(axes)}]", src.dtype, "float32")
        with self.block(f"for {listed(axes)} in T.Parallel{src.shape}:"):
            guard = self.pick(["", f"if {value} > 0: ", f"if {self.test(axes)}: ", f"if {' == '.join(axes)}: "])
            self.say(f"{guard}{total} {self.pick('++-')}= {value}")

    def reduce(self):
        src = self.read(self.tile(fits=lambda tile: "8" not in tile.dtype, dtype=self.pick([None, "float32"])))
        dim, kind = self.rng.randrange(len(src.shape)), self.pick(["sum", "sum", "max", "min", "absmax", "abssum"])
        shape, clear = (src.shape[:dim] + src.shape[dim + 1 :]) or (1,), self.chance(0.7)
        if clear:
            dst = self.destination(shape, src.dtype, avoid=[src])
        else:
            dst = self.written(self.tile(shape, src.dtype, fits=lambda tile: tile.root is not src.root))
        self.say(f'T.reduce({src}, {dst}, "{kind}", {dim}, {clear})')

    def scan(self):
        src = self.read(self.tile(dtype=self.pick(ARITHMETIC)))
        operands = [self.written(src)] if self.chance(0.5) else [src, self.destination(src.shape, src.dtype, [src])]
        options = f"dim={self.rng.randrange(len(src.shape))}, reverse={self.chance(0.3)}"
        self.say(f"T.{self.pick(['cumsum', 'cummax'])}({listed(operands)}, {options})")

    # GEMMs.

    def accumulator(self, shape, dtype):
        if self.chance(0.3):
            return self.tile(shape, dtype, fits=lambda t: t.scope == "fragment" and not t.base, scope="fragment")
        self.say(f"T.clear({(tile := self.allocate(shape, dtype, 'fragment'))})")
        return tile

    def factor(self, shape, dtype, c, along, scope):
        """An operand, and whether it is transposed. In a loop it is usually loaded afresh."""
        order = self.pick([1, 1, -1]) if scope == "shared" else 1
        shape, along = shape[::order], along[::order]
        if any(along) and self.chance(0.8):
            return self.read(self.load(shape, dtype, scope, along=along)), order < 0
        if scope == "shared" and self.chance(0.15):
            wide = self.read(self.load((shape[0], 2 * shape[1]), dtype, scope))
            start = self.pick([0, shape[1], f"{self.uniform()} % 2 * {shape[1]}"])
            return f"{wide}[0:{shape[0]}, {start}:{start} + {shape[1]}]", order < 0
        tile = self.tile(shape, dtype, fits=lambda t: t.scope == scope and t.root is not c.root, scope=scope)
        return self.read(tile), order < 0

    def gemm(self, c=None, dtype=None, counter=None, clear="False"):
        if c is None:
            dtype, sums = self.pick(GEMM_TYPES)
            c = self.accumulator(self.shape(2), sums)
            clear = self.pick(["False", "False", "True", self.condition()])
        (m, n), k = c.shape, self.pick([self.extents[2]] * 3 + self.extents)
        a, flip_a = self.factor((m, k), dtype, c, (counter and "by", counter), self.pick(["shared"] * 3 + ["fragment"]))
        b, flip_b = self.factor((k, n), dtype, c, (counter, counter and "bx"), "shared")
        options = [", transpose_A=True"] * flip_a + [", transpose_B=True"] * flip_b
        options += [f", clear_accum={clear}"] * (clear != "False")
        self.say(f"T.gemm({a}, {b}, {self.written(c)}{''.join(options)})")

    def gemm_loop(self):
        dtype, sums = self.pick(GEMM_TYPES)
        accumulators = [self.accumulator(self.shape(2), sums) for _ in range(self.pick([1, 1, 1, 2]))]
        with self.counted(pipelined=True) as counter:
            for c in accumulators:
                self.statements(0, self.chance(0.25))
                clear = self.pick(["False"] * 6 + [f"{counter} == 0"])
                if self.chance(0.15):
                    with self.block(f"if {self.condition()}:"):
                        self.gemm(c, dtype, counter, clear)
                else:
                    self.gemm(c, dtype, counter, clear)
            self.statements(0, self.chance(0.25))

    def attention_loop(self):
        """Masked scores, a running peak and a second product. Weights are whole powers of two, and so stay exact."""
        (m, n, depth), dtype = self.extents, self.pick(["float16", "float16", "bfloat16", "float32"])
        i, j = self.name("i"), self.name("j")
        queries = self.read(
            self.load((m, depth), dtype, self.pick(["shared", "shared", "fragment"]), along=("by", "0"))
        )
        result, peak = self.accumulator((m, depth), "float32"), self.allocate((m,), "float32", "fragment")
        self.say(f"T.fill({peak}, -100)")
        with self.counted(pipelined=True) as step:
            keys = self.read(self.load((n, depth), dtype, "shared", along=(step, "0")))
            values = self.load((n, depth), dtype, "shared", along=(step, "0")) if self.chance(0.3) else None
            values = keys if self.chance(0.15) else values
            scores = self.read(self.allocate((m, n), "float32", "fragment"))
            self.say(f"T.gemm({queries}, {keys}, {scores}, transpose_B=True, clear_accum=True)")
            if self.chance(0.8):
                with self.block(f"for {i}, {j} in T.Parallel({m}, {n}):"):
                    visible = self.pick([f"{step} * {n} + {j} <= by * {m} + {i}", self.test({i: m, j: n})])
                    self.say(
                        f'{scores}[{i}, {j}] = T.if_then_else({visible}, {scores}[{i}, {j}], -T.infinity("float32"))'
                    )
            self.say(f'T.reduce({scores}, {peak}, "max", 1, False)')
            with self.block(f"for {i}, {j} in T.Parallel({m}, {n}):"):
                self.say(
                    f"{scores}[{i}, {j}] = T.floor(T.exp2(T.floor(({scores}[{i}, {j}] - {peak}[{i}]) / 4) + 3) + 0.25)"
                )
            weights = self.read(self.allocate((m, n), dtype, self.pick(["fragment", "fragment", "shared"])))
            self.say(f"T.copy({scores}, {weights})")
            if self.chance(0.6):
                with self.block(f"for {i}, {j} in T.Parallel({m}, {depth}):"):
                    self.say(f"{result}[{i}, {j}] = {peak}[{i}] - {result}[{i}, {j}]")
            self.statements(0, self.chance(0.2))
            values = values or self.load((n, depth), dtype, "shared", along=(step, "0"))
            self.say(f"T.gemm({weights}, {self.read(values)}, {self.written(result)})")

    # Thread groups and individual threads.

    def group_branch(self):
        """Tile operations that only some warps run. They take effect in program order all the same."""
        if self.in_group or self.threads % 32 or self.threads == 32:
            return self.branch()
        border = self.pick([*range(32, self.threads, 32), *[128] * 6 * (self.threads > 128)])
        headings = [f"if thread {self.pick(['<', '>='])} {border}:", "else:"]
        self.in_group = True
        for heading in headings[: self.pick([1, 2])]:
            with self.block(heading):
                self.statements(1, 2)
        self.in_group = False

    def suits_threads(self, tile):
        return tile.scope == "shared" and tile.dtype in ("float32", "int32")

    def add_atomically(self, element, dtype):
        self.say(f"T.atomic_add({element}, {self.cast('thread % 3', 'int32', dtype)})")

    def keep(self, variable):
        self.say(f"{self.array('y', (*self.grid, self.threads), 'float32')}[by, bx, thread] = {variable}")

    def parameter(self, name):
        array = self.arguments.get(self.arguments[name], self.arguments[name])
        if not isinstance(array, Array):
            return f"{name}: T.int32"
        shape = [f'T.dynamic("{name}_{axis}")' if self.chance(0.2) else n for axis, n in enumerate(array.shape)]
        return f'{name}: T.Tensor(({listed(shape)},), "{array.dtype}")'

    def text(self):
        opening = ["T.use_swizzle(2)"] * self.chance(0.1)
        opening += ["thread = T.get_thread_binding()"] * any("thread" in line for line in self.lines)
        order = -1 if self.for_tensor_cores or self.chance(0.6) else 1  # the other makes some kernels transposes
        grid, blocks = listed(self.grid[::order]), listed(("by", "bx")[::order])
        return [
            f"def kernel({listed(map(self.parameter, self.arguments))}):",
            f"    with T.Kernel({grid}, threads={self.threads}) as ({blocks}):",
            *(f"        {line}" for line in (*opening, *self.declarations, *self.lines)),
            f"check(kernel, {self.arguments}, arch={self.arch!r})",
        ]
