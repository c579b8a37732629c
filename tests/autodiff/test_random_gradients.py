"""Seeded random programs that mix tile ops, per-thread statements, aliasing and nested control flow."""

import random

import pytest
from gradient_checks import Sketch, check_gradients, sin

from tilec import ir
from tilec.ir import THREAD

SIDE = 4
SHAPE = (SIDE, SIDE)


class RandomKernel:
    """Three tiles and two variables, changed in place over and over. Sines keep the values small, and no step races."""

    def __init__(self, seed):
        self.random, self.k = random.Random(seed), Sketch(threads=SIDE * SIDE)
        k = self.k
        self.x, self.y = k.array("x", 4, *SHAPE), k.array("y", 6, *SHAPE)
        self.n, self.own = k.number("n", 2), (THREAD // SIDE, THREAD % SIDE)
        self.tiles = [k.load(self.x.window((i, 0, 0), SHAPE)) for i in range(3)]
        self.common = k.variable("common", self.x[3, 0, 0].load())  # the same in every thread
        self.private = k.variable("private", self.x[(3, *self.own)].load())
        self.counters = [ir.const(1)]
        self.statements(depth=2, length=6)
        for i, tile in enumerate(self.tiles):
            k.copy(tile, self.y.window((i, 0, 0), SHAPE))
        k.store(self.y[(3, *self.own)], self.private.load())
        k.store(self.y[4, 0, 0], self.common.load())

    def statements(self, depth, length):
        simple = [self.map, self.map, self.copy, self.gemm, self.reduce, self.scan, self.extract, self.thread_code]
        for _ in range(length):
            if depth and self.random.random() < 0.35:
                self.random.choice([self.branch, self.loop, self.repeat])(depth - 1)
            else:
                self.random.choice(simple)()

    def pick(self):
        """A tile to write, and views of the other two."""
        target, *others = self.random.sample(self.tiles, 3)
        return self.random.choice([target, target.T]), *map(self.view, others)

    def index(self):
        return self.random.choice(self.counters) % SIDE

    def view(self, tile):
        choices = [tile, tile, tile.T, tile[self.index()].broadcast(SHAPE), tile[0, 1].broadcast(SHAPE)]
        return self.random.choice([*choices, tile.remap(SHAPE, lambda i, j: [(i + j) % SIDE, j // 2])])

    def mix(self, *values):
        a, b, c = (self.random.choice(values) for _ in range(3))
        return self.random.choice([sin(a * b + c), 0.5 * a - 0.4 * b, sin(a) * sin(b + 1), ir.select(a > 0.37, b, -c)])

    def map(self):
        target, *others = self.pick()
        given = self.x.window((self.index(), 0, 0), SHAPE)
        self.k.map(lambda *values: self.mix(self.common.load(), *values), target, given, *others, into=target)

    def copy(self):
        target, source, _ = self.pick()
        if self.random.random() < 0.3:
            with self.k.parallel(SHAPE) as at:
                self.k.atomic("add", self.y[(5, *at)], source[at].load() * target[at].load())
        else:
            self.k.copy(source.window((1, 0), (2, 3)), target.window((self.index() % 3, 1), (2, 3)))

    def gemm(self):
        target, left, right = self.pick()
        self.k.emit(ir.Gemm(left, right, target, self.random.choice([ir.TRUE, ir.FALSE, self.index() > 0])))
        self.k.map(lambda value: sin(0.3 * value), target, into=target)

    def reduce(self):
        target, source, _ = self.pick()
        combiner = ir.Combiner.of(self.random.choice(["add", "mul", "max"]), ir.f64)
        row = target[self.index()]
        self.k.emit(ir.Reduce((source,), (row,), (self.random.randrange(2),), combiner))
        self.k.map(sin, row, into=row)

    def scan(self):
        tile, combiner = self.random.choice(self.tiles), ir.Combiner.of(self.random.choice(["add", "min"]), ir.f64)
        self.k.emit(ir.Scan((tile,), (tile,), self.random.randrange(2), combiner, self.random.random() < 0.5))
        self.k.map(lambda value: 0.3 * value, tile, into=tile)

    def extract(self):
        target, source, _ = self.pick()
        self.k.store(self.common, self.mix(self.common.load(), source[self.index(), 2].load()))
        if self.random.random() < 0.5:
            self.k.store(target[1, self.index()], self.common.load())

    def thread_code(self):
        k, (target, source, _) = self.k, self.pick()
        with k.when(self.random.choice([ir.TRUE, THREAD % 3 > 0, self.private.load() > 0.21])):
            with k.loop(self.random.choice([1, THREAD % 3]), "own") as i:
                k.store(self.private, self.mix(self.private.load(), self.common.load(), source[i, self.own[1]].load()))
            if self.random.random() < 0.5:
                k.store(target[self.own], self.mix(self.private.load(), target[self.own].load()))
            else:
                k.atomic("add", target[self.own[0], 0], 0.1 * self.private.load())

    def branch(self, depth):
        condition, sides = self.random.choice([self.common.load() > 0.29, self.index() > 0]), []
        for length in (2, self.random.randrange(2)):
            with self.k.collect() as side:
                self.statements(depth, length)
            sides.append(tuple(side))
        self.k.emit(ir.If(condition, *sides))

    def loop(self, depth):
        with self.k.loop(self.random.choice([2, self.n, self.index()])) as i:
            self.counters.append(i)
            self.statements(depth, 2)
            self.counters.pop()

    def repeat(self, depth):
        left = self.k.variable("left", self.n + 1)
        with self.k.repeat_while(left.load() > 0):
            self.counters.append(left.load())
            self.statements(depth, 2)
            self.counters.pop()
            self.k.store(left, left.load() // 2)


@pytest.mark.parametrize("seed", range(4))
def test_random_program(seed):
    check_gradients(RandomKernel(seed).k)
