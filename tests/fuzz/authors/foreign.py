"""The tile programs, with foreign functions that reach their tiles and arrays through pointers."""

import math
from typing import ClassVar

from checking import Array

from authors.tilelang_tiles import TileLangAuthor
from authors.tiles import listed
from authors.warp_tiles import WarpAuthor

PLACES = ["thread", "thread + 1", "thread * 3 + n", "thread // 2", "n"]
FLOATS = ("float16", "bfloat16", "float32")


class ForeignTileLang(TileLangAuthor):
    STATEMENTS: ClassVar = TileLangAuthor.STATEMENTS | {"peeks": 10, "pokes": 12, "parallel_calls": 6}

    def lent(self):
        """A shared tile, which may well be a GEMM's operand or a pipeline's; or an array without gaps."""
        if self.chance(0.7):
            return self.tile(fits=lambda tile: tile.scope == "shared" and tile.dtype in FLOATS, for_threads=True)
        self.arguments[name := self.name("x")] = Array(self.shape(), self.pick(FLOATS))
        return name

    def peek(self, place):
        lent = self.lent()
        size = math.prod((self.arguments[lent] if isinstance(lent, str) else self.read(lent)).shape)
        pointer = self.pick([f"T.address_of({lent})", f'T.access_ptr({lent}, "r")'])
        return f'T.call_extern("float32", "peek", {pointer}, ({place}) % {size})'

    def peeks(self):
        value, own = self.peek(self.pick(PLACES)), self.variable("float32", "0")
        self.say(f"if {self.pick(['True', self.thread_test()])}: {own} = {value}")
        self.keep(own)

    def pokes(self):
        tile = self.tile(fits=lambda tile: tile.scope == "shared" and tile.dtype in FLOATS, for_threads=True)
        size, value = math.prod(tile.shape), self.pick(["thread % 3", self.peek(self.pick(PLACES))])
        call = f'T.call_extern("handle", "poke", T.address_of({self.written(tile)}), {size - 1} - thread, {value})'
        self.say(f"if thread < {size}: {call}")

    def parallel_calls(self):
        shape = self.tile().shape
        axes = dict(zip((self.name("i"), self.name("j")), shape, strict=False))
        value = self.peek(" + ".join(f"{axis} * {self.pick([1, 2, 5])}" for axis in axes))
        value = f'{value} + T.call_extern("float32", "fabsf", {self.expression(axes, "float32", {}, 1)})'
        target = self.allocate(shape, "float32")
        with self.block(f"for {listed(axes)} in T.Parallel({listed(shape)}):"):
            self.say(f"{target}[{listed(axes)}] = {value}")

    def text(self):
        self.declarations.append("T.import_source(natives.SOURCE)")
        return ["import natives", *super().text()]


class ForeignWarp(WarpAuthor):
    STATEMENTS: ClassVar = WarpAuthor.STATEMENTS | {"peeks": 14, "pokes": 14}

    def __init__(self, rng):
        super().__init__(rng)
        self.has_gradients, self.may_refuse = False, True  # a view's elements may not be evenly spaced

    def peeks(self):
        tile = self.read(self.tile(dtype="float32"))
        own = self.variable("float32", "0")
        value = f"natives.tile_peek({tile}, ({self.pick(PLACES)}) % {math.prod(tile.shape)})"
        self.say(f"if {self.pick(['True', self.thread_test()])}: {own} = {value}")
        self.keep(own)

    def pokes(self):
        """Only other threads' reads are the author's to wait for. Tile ops wait by themselves."""
        tile = self.written(self.writable(dtype="float32"))
        self.viewed.add(tile)
        size = math.prod(tile.shape)
        self.say("natives.sync()")
        self.say(f"if thread < {size}: natives.tile_poke({tile}, {size - 1} - thread, float(thread % 3))")
        if self.chance(0.5):
            self.say("natives.sync()")
        else:
            self.store(tile)

    def text(self):
        return ["import natives", *super().text()]
