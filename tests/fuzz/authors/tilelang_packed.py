"""Random TileLang kernels with 4-bit tiles and arrays, scales, slices with a step, and loops over parts of a tile."""

from dataclasses import replace
from typing import ClassVar

from checking import NIBBLES

from authors.tilelang_tiles import TileLangAuthor
from authors.tiles import listed


class PackedAuthor(TileLangAuthor):
    DTYPES = (*NIBBLES, *NIBBLES, "float32", "float32", "bfloat16", "int8")
    STATEMENTS: ClassVar = {
        **{"load": 1, "revisit": 2, "parallel": 4, "copy": 3, "fill": 1, "reduce": 1, "gemm": 1, "loop": 1.5},
        **{"branch": 1, "threads_at_work": 1.5, "reshape": 0.5, "group_branch": 0.5, "short_copy": 1},
        **{"overlapping_copy": 1.5, "several_each": 3, "by_parts": 2, "scattered_sum": 2},
        **{"by_rows": 2, "by_slices": 2, "scaled": 1.5},
    }

    def __init__(self, rng):
        super().__init__(rng)
        self.STATEMENTS, self.is_like_gemm = PackedAuthor.STATEMENTS, False
        self.extents = [min(extent, 64) for extent in self.extents]

    def array(self, stem, shape, dtype):
        if dtype not in NIBBLES:
            return super().array(stem, shape, dtype)
        name = super().array(stem, (*shape[:-1], shape[-1] + shape[-1] % 2), dtype)
        if self.arguments[name].layout != "dense":
            self.arguments[name] = replace(self.arguments[name], layout="padded")
        return name

    def part(self, tile, shape):
        spans = []
        for whole, extent in zip(tile.shape, shape, strict=True):
            step = self.pick([n for n in (1, 1, -1, 2, 2, -2, 3) if (extent - 1) * abs(n) < whole])
            low = self.rng.randrange(whole - (extent - 1) * abs(step))
            high = low + (extent - 1) * abs(step)
            spans.append(f"{low}:{high + 1}:{step}" if step > 0 else f"{high}:{low - 1 if low else ''}:{step}")
        return f"{tile}[{listed(spans)}]"

    def small(self, value, dtype="float32"):
        """A whole number that every type holds."""
        return f"({self.cast(value, dtype, 'int32')} % 7 - 3)"

    def expression(self, axes, dtype, own, depth=2):
        value = super().expression(axes, dtype, own, depth)
        return self.small(value, dtype) if depth == 2 else value

    def suits_threads(self, tile):
        return tile.scope == "shared" and tile.dtype in ("float32", "int32", "int4")

    def add_atomically(self, element, dtype):
        return super().add_atomically(element, dtype) if dtype != "int4" else self.say(f"{element} = 1")

    def source(self):
        """A matrix, which is often a GEMM's result, and so has a layout that no loop chose."""
        if self.chance(0.4):
            self.gemm(tile := self.accumulator(self.shape(2), "float32"), "float16")
            return self.read(tile)
        return self.read(self.tile(self.shape(2)))

    def several_each(self):
        """Each iteration takes some neighbours, in a loop of its own or one by one."""
        src, (i, j, k) = self.source(), map(self.name, "ijk")
        (rows, columns), count = src.shape, self.pick([n for n in (1, 2, 2, 3, 4, 8) if src.shape[1] % n == 0])
        if self.chance(0.5):
            dst, row, column = self.written(self.tile(src.shape, fits=lambda t: t.root is not src.root)), 0, 0
        else:
            dst, (row, column) = self.output(src.shape, self.pick(self.DTYPES))
        guard = self.pick(["", "", f"if {self.test({i: rows, j: columns})}: ", f"if {j} * {count} + LANE < n * 5: "])
        value = self.small(f"{src}[{i}, {j} * {count} + {self.pick(['LANE', f'{count - 1} - LANE'])}]", src.dtype)
        line = f"{guard}{dst}[{row} + {i}, {column} + {j} * {count} + LANE] = {value}"
        with self.block(f"for {i}, {j} in T.Parallel({rows}, {columns // count}):"):
            if count > 3 or self.chance(0.5):
                with self.block(f"for {k} in T.{self.pick(['vectorized', 'serial', 'unroll'])}({count}):"):
                    return self.say(line.replace("LANE", k))
            for lane in self.rng.sample(range(count), self.pick([count, count, 1])):
                self.say(line.replace("LANE", str(lane)))

    def by_parts(self):
        """A serial loop goes through a tile, a few rows or columns at a time."""
        src, axis, (i, j, k) = self.source(), self.pick([0, 1]), map(self.name, "ijk")
        count = self.pick([n for n in (1, 2, 2, 4) if src.shape[axis] % n == 0])
        shape = tuple(extent // count if at == axis else extent for at, extent in enumerate(src.shape))
        starts = [f"{k} * {extent}" if at == axis else "0" for at, extent in enumerate(shape)]
        with self.block(f"for {k} in range({count}):", k):
            part = self.allocate(shape, self.pick(["float32", *NIBBLES]), "shared")
            element, extents = f"{src}[{starts[0]} + {i}, {starts[1]} + {j}]", self.pick([shape, src.shape])
            guard = f"if T.And({i} < {shape[0]}, {j} < {shape[1]}):"
            with self.block(f"for {i}, {j} in T.Parallel{extents}:"), self.block(guard):
                self.say(f"{part}[{i}, {j}] = {self.small(element, src.dtype)}")
                if self.chance(0.3) and src.dtype == "float32":
                    self.say(f"{element} = 1 - {element}")
        self.written(src)

    def by_rows(self):
        """A serial loop folds a few rows, each under a weight of its own."""
        src, (j, k) = self.read(self.tile((self.pick([2, 3, 4, 8]), self.shape(1)[0]))), map(self.name, "jk")
        self.say(f"T.clear({(dst := self.allocate(src.shape[1:], 'float32', 'fragment'))})")
        with self.block(f"for {k} in range({src.shape[0]}):"):
            self.say(f"{(weight := self.name('w'))} = {k} % 3 + bx")
            with self.block(f"for {j} in T.Parallel({src.shape[1]}):"):
                self.say(f"{dst}[{j}] += {weight} * {self.cast(f'{src}[{k}, {j}]', src.dtype, 'float32')}")

    def by_slices(self):
        """Copies take a tile's columns a few at a time. One of no columns does nothing."""
        src, k = self.source(), self.name("k")
        width = src.shape[1] // (count := self.pick([n for n in (1, 2, 4, 8) if src.shape[1] % n == 0]))
        dst, rows = self.allocate(src.shape, src.dtype, "shared"), f"0:{src.shape[0]}"
        here, there = (f"({at}) * {width} : ({at}) * {width} + {width}" for at in (k, f"{count - 1} - {k}"))
        with self.block(f"for {k} in range({count}):"):
            self.say(f"T.copy({src}[{rows}, {here}], {dst}[{rows}, {there}])")
        self.say(f"T.copy({src}[{rows}, 1:1], {dst}[{rows}, 0:0])")

    def scaled(self):
        """By powers of two, one for each few columns, that are kept as their exponents."""
        src, (i, j, scales), group = self.source(), map(self.name, ["i", "j", "scales"]), self.pick([1, 2, 8, 32])
        shape = (src.shape[0], -(-src.shape[1] // group))
        self.say(f'{scales} = T.alloc_{self.pick(["shared", "fragment"])}({shape}, "float8_e8m0fnu")')
        with self.block(f"for {i}, {j} in T.Parallel{shape}:"):
            self.say(f'{scales}[{i}, {j}] = T.cast(1 << ({i} + {j}) % 4, "float32")')
        dst, factor = self.allocate(src.shape, "float32"), f'T.cast({scales}[{i}, {j} // {group}], "float32")'
        with self.block(f"for {i}, {j} in T.Parallel{src.shape}:"):
            self.say(f"{dst}[{i}, {j}] = {self.cast(f'{src}[{i}, {j}]', src.dtype, 'float32')} * {factor}")

    def scattered_sum(self):
        """Into a fragment, whose elements may or may not each get their terms from one thread."""
        src, (i, j), (height, width) = self.source(), map(self.name, "ij"), self.pick([(8, 2), (16, 4), (3, 8)])
        self.say(f"T.clear({(dst := self.allocate((src.shape[0], width), 'float32', 'fragment'))})")
        row = self.pick([i, i, f"{i} // {height} * {height}", f"{i} % {min(height, src.shape[0])}"])
        column = self.pick([f"{j} % {width}", f"{j} // 2 % {width}", f"{j} // 4 % {width}", f"{j} // 8 % {width}"])
        with self.block(f"for {i}, {j} in T.Parallel{src.shape}:"):
            self.say(f"{dst}[{row}, {column}] += {self.cast(f'{src}[{i}, {j}]', src.dtype, 'float32')}")
