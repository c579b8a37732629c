"""Random kernels in Warp's dialect. About half are in wide floats alone, and have their gradients checked."""

import math
from typing import ClassVar

from checking import Array

from authors.tiles import Author


def tupled(items):
    return f"({', '.join(map(str, items))},)"


class WarpAuthor(Author):
    STATEMENTS: ClassVar = {
        **{"load": 1, "constant": 0.5, "gather": 0.5, "revisit": 1.5, "arithmetic": 6, "update": 4, "convert": 1},
        **{"view": 4, "assign": 2, "reduce": 3, "scan": 1, "matmul": 2, "gemm_loop": 2, "add_tile": 0.7},
        **{"loop": 3, "while_loop": 0.5, "branch": 2, "threads_at_work": 2, "sort": 0.3},
    }

    def __init__(self, rng):
        super().__init__(rng)
        self.has_gradients = self.chance(0.25 if self.for_tensor_cores else 0.65)
        self.may_alias = not self.has_gradients
        self.dtypes = ["float32"] * 4 + ["float64"] + ["float16", "float16", "int32", "int64"] * self.may_alias
        self.fixed = set()  # the tiles that must not be written, or must not be bound anew
        self.viewed = set()
        if self.for_tensor_cores:
            self.STATEMENTS = self.STATEMENTS | {"gemm_loop": 9, "matmul": 5}

    def cast(self, value, source, dtype):
        return value if source == dtype else f"wp.{dtype}({value})"

    def variable(self, dtype, initial):
        self.say(f"{(name := self.name('v'))} = wp.{dtype}({initial})")
        return name

    def loop_heading(self, counter, bounds, pipelined):
        return f"for {counter} in range({bounds}):"

    def storage(self):
        return self.pick(["", "", ', storage="shared"'])

    def bind(self, shape, dtype, value, base=None):
        self.say(f"{(tile := self.define(shape, dtype, base=base))} = {value}")
        return tile

    def window(self, array, corner, shape):
        """The arguments that name a tile's place in an array, which may have an axis more."""
        return (f"{array}[{corner[0]}]", corner[1:]) if len(corner) > len(shape) else (array, corner)

    def load(self, shape=None, dtype=None, place=None, along=(None, None), for_threads=False):
        shape, dtype = shape or self.shape(), dtype or ("float32" if for_threads else self.pick(self.dtypes))
        place = place or (
            self.input(shape, dtype),
            [self.offset(n, axis) for n, axis in zip(shape, along, strict=False)],
        )
        array, corner = self.window(*place, shape)
        return self.bind(shape, dtype, f"wp.tile_load({array}, shape={shape}, offset={tupled(corner)}{self.storage()})")

    def store(self, tile, place=None):
        if not place:
            place = self.output(tile.shape, tile.dtype)
            self.remember(*place, tile.shape)
        array, corner = self.window(*place, tile.shape)
        self.say(f"wp.tile_store({array}, {self.read(tile)}, offset={tupled(corner)})")

    def add_tile(self, tile=None):
        tile = self.read(tile or self.tile(dtype="float32"))
        array = self.array("y", [self.ragged(2 * extent) for extent in tile.shape], tile.dtype)
        self.say(f"wp.tile_atomic_add({array}, {tile}, offset={tupled(map(self.offset, tile.shape))})")

    def constant(self, shape=None, dtype=None):
        shape, dtype = shape or self.shape(), dtype or self.pick(self.dtypes)
        forms = [f"zeros(shape={shape}"] * 2 + [f"ones(shape={shape}"] + [f"arange({shape[0]}"] * (len(shape) == 1)
        return self.bind(shape, dtype, f"wp.tile_{self.pick(forms)}, dtype=wp.{dtype}{self.storage()})")

    def gather(self):
        shape, dtype, axis = self.shape(2), self.pick(self.dtypes), self.pick([0, 1])
        indices = self.read(self.load((shape[axis],), "int32"))
        options = f"shape={shape}, offset={tupled(map(self.offset, shape))}, axis={axis}"
        self.bind(shape, dtype, f"wp.tile_load_indexed({self.input(shape, dtype)}, {indices}, {options})")

    def writable(self, shape=None, dtype=None, avoid=()):
        def fits(tile):
            return tile not in self.fixed and all(tile.root is not other.root for other in avoid)

        return self.tile(shape, dtype, fits)

    def combination(self, a):
        b, scale = self.read(self.tile(a.shape, a.dtype)), f"wp.{a.dtype}({self.pick(['2', '-1', self.uniform()])})"
        forms = [f"{a} + {b}", f"{a} - {b}", f"{a} * {b}", f"{a} * {scale} + {b}", f"{b} - {a} * {b}"]
        return self.pick([*forms, f"wp.tile_map(wp.{self.pick(['add', 'mul', 'sub'])}, {self.read(a)}, -{b})"])

    def arithmetic(self):
        a = self.tile()
        self.bind(a.shape, a.dtype, self.combination(a))

    def update(self):
        a = self.writable()
        if a.base is None and a not in self.viewed and self.chance(0.5):
            self.say(f"{a} = {self.combination(a)}")
        else:
            b = self.read(self.tile(a.shape, a.dtype, lambda tile: tile.root is not a.root))
            self.say(f"{a} {self.pick('+-')}= {b}")
        self.written(a)

    def convert(self):
        a, dtype = self.read(self.tile()), self.pick(self.dtypes)
        self.bind(a.shape, dtype, f"wp.tile_astype({a}, dtype=wp.{dtype})")

    def corner(self, whole, shape):
        spare = [extent - part + 1 for extent, part in zip(whole, shape, strict=True)]
        return tupled(self.pick([self.rng.randrange(n), f"{self.uniform()} % {n}"]) for n in spare)

    def view(self):
        a = self.tile()
        part = tuple(self.rng.randint(1, extent) for extent in a.shape)
        forms = [(part, f"wp.tile_view({a}, offset={self.corner(a.shape, part)}, shape={part})")]
        if len(a.shape) == 2:
            forms += [(a.shape[::-1], f"wp.tile_transpose({a})")] * 2 + [(a.shape, f"{a}[::-1, :]")]
            forms += [(a.shape[1:], f"{a}[{self.uniform()} % {a.shape[0]}]")]
            forms += [((a.shape[0], (a.shape[1] + 1) // 2), f"{a}[:, ::2]")]
        else:
            wide = (self.pick(self.extents), self.pick(self.extents) if a.shape == (1,) else a.shape[0])
            forms += [(wide, f"wp.tile_broadcast({a}, shape={wide})")] * 3
        if a.base is None:
            shape = self.pick([a.shape[::-1], (math.prod(a.shape),), (math.prod(a.shape), 1)])
            forms += [(shape, f"wp.tile_reshape({a}, shape={shape})")]
        shape, value = self.pick(forms)
        self.viewed.add(a)
        view = self.bind(shape, a.dtype, value, base=a.root)
        if "broadcast" in value or a in self.fixed:
            self.fixed.add(view)

    def assign(self):
        dst = self.writable()

        def fits(tile):
            return len(tile.shape) == len(dst.shape) and all(map(int.__le__, tile.shape, dst.shape))

        known = [tile for tile in self.tiles if tile.dtype == dst.dtype and fits(tile)]
        part = tuple(self.rng.randint(1, extent) for extent in dst.shape)
        src = self.read(self.pick(known) if self.chance(0.7) else self.load(part, dst.dtype))
        self.say(f"wp.tile_assign({self.written(dst)}, {src}, offset={self.corner(dst.shape, src.shape)})")

    def reduce(self):
        a = self.read(self.tile())
        axis, function = self.rng.randrange(len(a.shape)), self.pick(["max", "min"])
        kept = (a.shape[:axis] + a.shape[axis + 1 :]) or (1,)
        forms = [((1,), f"sum({a})"), ((1,), f"{function}({a})"), ((1,), f"reduce(wp.{function}, {a})")]
        forms += [(kept, f"sum({a}, axis={axis})")] * 3 + [(kept, f"reduce(wp.{function}, {a}, axis={axis})")]
        shape, value = self.pick([*forms, ((1,), f"dot({a}, {a})")])
        self.bind(shape, a.dtype, f"wp.tile_{value}")

    def sort(self):
        if self.has_gradients:  # the order of equal keys would show in them
            return self.scan()
        a = self.read(self.tile(self.shape(1), "float32"))
        keys, values = (self.bind(a.shape, a.dtype, f"{a} * {scale}") for scale in ("-1.0", "2.0"))
        return self.say(f"wp.tile_sort({keys}, {values})")

    def scan(self):
        a = self.read(self.tile(dtype="float32"))
        self.bind(a.shape, a.dtype, f"wp.tile_scan_{self.pick(['inclusive', 'exclusive', 'max_inclusive'])}({a})")

    def gemm_types(self):
        halves = [("float16", "float32")] * 6 + [("float16", "float16")]
        return self.pick([("float32", "float32")] * 2 + [("float64", "float64")] + halves * self.may_alias)

    def factor(self, shape, dtype, c, along):
        order = self.pick([1, 1, -1])
        if any(along) and self.chance(0.8):
            tile = self.load(shape[::order], dtype, along=along[::order])
        else:
            tile = self.tile(shape[::order], dtype, lambda tile: c is None or tile.root is not c.root)
        return f"wp.tile_transpose({self.read(tile)})" if order < 0 else self.read(tile)

    def matmul(self, c=None, dtype=None, counter=None):
        if c is None:
            dtype, sums = self.gemm_types()
            c = self.writable(self.shape(2), sums) if self.chance(0.5) else None
        (m, n), k = c.shape if c else self.shape(2), self.pick([self.extents[2]] * 2 + self.extents)
        a = self.factor((m, k), dtype, c, (counter and "by", counter))
        b = self.factor((k, n), dtype, c, (counter, counter and "bx"))
        if c is None:
            self.bind((m, n), dtype, f"wp.tile_matmul({a}, {b})")
        else:
            scales = self.pick([""] * 6 + [", alpha=2.0", ", beta=0.0", ", alpha=-1.0, beta=2.0"])
            self.say(f"wp.tile_matmul({a}, {b}, {self.written(c)}{scales})")

    def gemm_loop(self):
        dtype, sums = self.gemm_types()
        c = self.constant(self.shape(2), sums) if self.chance(0.8) else self.writable(self.shape(2), sums)
        with self.counted() as counter:
            self.statements(0, self.chance(0.25))
            if self.chance(0.15):
                with self.block(f"if {self.condition()}:"):
                    self.matmul(c, dtype, counter)
            else:
                self.matmul(c, dtype, counter)
            self.statements(0, self.chance(0.25))

    def suits_threads(self, tile):
        return tile not in self.fixed and tile.dtype in ("float32", "int32")

    def add_atomically(self, element, dtype):
        self.say(f"{element} += {self.cast('thread % 3', 'int32', dtype)}")

    def keep(self, variable):
        if self.chance(0.5):
            self.bind((self.threads,), "float32", f"wp.tile({variable})")
        else:
            self.say(f"{self.array('y', (*self.grid, self.threads), 'float32')}[by, bx, thread] = {variable}")

    def parameter(self, name):
        array = self.arguments.get(self.arguments[name], self.arguments[name])
        if not isinstance(array, Array):
            return f"{name}: int"
        return f"{name}: wp.array(dtype=wp.{array.dtype}, ndim={len(array.shape)})"

    def opening(self):
        return ["by, bx, thread = wp.tid()"], f"dim={self.grid}"

    def text(self):
        gradients = [name for name in self.inputs if self.has_gradients and "float" in self.arguments[name].dtype]
        opening, launch = self.opening()
        options = f"arch={self.arch!r}, {launch}, threads={self.threads}, gradients={gradients}"
        return [
            f"def kernel({', '.join(map(self.parameter, self.arguments))}):",
            *(f"    {line}" for line in (*opening, *self.lines)),
            f"check(kernel, {self.arguments}, {options})",
        ]
