"""What the analysis of accesses claims must hold for every value of the counters."""

import collections
import itertools
import random

import numpy as np
import pytest

from tilec import ir
from tilec.analysis.accesses import Axis, Pattern, may_meet, outside
from tilec.analysis.ranges import Facts, evaluate

B, C, K, N = (ir.Var(name) for name in "bckn")
Y, SHIFT = ir.global_buffer("y", ir.f32, (None, None)), ir.global_buffer("shift", ir.i32, (None,))
FACTS = Facts().within((C, K), (4, 4))


def nothing(_):
    return False


def loop_over(counter, stop=4, step=1, start=0, body=()):
    return ir.For(counter, *map(ir.as_expr, (start, stop, step)), body)


def test_the_worked_case():
    pattern = Pattern.of(Y.window((B * 64, K * 128 + SHIFT[B].load() % 8), (64, 32)), Facts())
    row, column = ir.AXES[:2]
    assert pattern.ignores(Axis.of(C)) and not pattern.ignores(Axis.of(B))
    assert (pattern.step(Axis.of(K)), pattern.step(Axis.of(B))) == ((1, 128), None)
    assert pattern.is_contiguous(Axis.of(column)) and not pattern.is_contiguous(Axis.of(row))
    assert pattern.tells_apart((B, C, K), nothing) == {B, K}
    assert pattern.is_injective((B, K, row), nothing) and not pattern.is_injective((B, K, column), nothing)
    below = Pattern.of(Y[B * 64 + 64, 0], Facts())
    assert pattern.may_meet(below) and not pattern.may_meet(below, {B}.__contains__)


@pytest.mark.parametrize(
    ("indices", "apart", "is_injective"),
    [
        ((0, (B * 4 + C) * 4 + K), {B, C, K}, True),
        ((0, (B * 3 + C) * 4 + K), set(), False),
        ((B, ir.cast(C, ir.i64) * 4 + K + N), {B, C, K}, True),
        ((B, C + K), {B}, False),
        ((B + C, C * 4 + K), {B, C, K}, True),
        ((B, C * N + K), {B}, False),
    ],
)
def test_axes_come_apart_as_digits(indices, apart, is_injective):
    pattern = Pattern.of(Y[indices], FACTS)
    assert pattern.tells_apart((B, C, K), {N}.__contains__) == apart
    assert pattern.is_injective((B, C, K), {N}.__contains__) == is_injective


def test_what_has_no_steps_is_tried_out():
    assert Pattern.of(Y[(C * 4 + K) // 3 + N, (C * 4 + K) % 3], FACTS).is_injective((C, K), {N}.__contains__)
    assert not Pattern.of(Y[(C * 4 + K) // 3 + N, (C * 4 + K) % 3], FACTS).is_injective((C, K), nothing)
    assert not Pattern.of(Y[0, ir.cast(K, ir.u8) * 128], FACTS).is_injective((K,), nothing)


def test_several_views_share_one_pattern():
    halves = [Y.window((0, B * 64 + start), (32,)) for start in (0, 32)]
    assert Pattern.of(halves, FACTS).is_injective((B,), nothing)
    assert not Pattern.of([*halves, Y[0, B * 64 + 64]], FACTS).is_injective((B,), nothing)


def test_an_axis_is_followed_through_variables_loops_and_memory():
    build = ir.Builder()
    cursor = build.variable("cursor", ir.const(0))
    loaded, ticket = build.let(SHIFT[C].load()), build.atomic("add", cursor, 1)
    with build.loop(B + 4, start=B) as from_b, build.loop(B) as up_to_b:
        build.store(Y[0, 0], 0)
    body = build.finish()

    def ignores(index, body):
        return Pattern.of(Y[0, index], Facts()).ignores(Axis.of(B, body))

    assert ignores(up_to_b, body)
    assert not any(ignores(index, body) for index in (from_b, ticket, cursor.load()))
    assert not ignores(loaded, body)  # `y` may be `shift`
    assert ignores(loaded, ir.substitute(body, {Y: Y.replace(alias_group=1)}))


@pytest.mark.parametrize(
    ("first", "second", "step", "meet"),
    [
        (K * 32, K * 32, 1, False),
        (K * 31, K * 31, 1, True),
        (K, K, 32, False),
        (K, K, N * 32, False),
        (K, K + 32, N * 32, True),
        (K * 32, K * 32 + 32, 1, False),
        (K * 32, K * 32 + 32, -1, True),
        (K * 32 + 32, K * 32, 1, True),
        (K * 32 + C, K * 32 + C, 1, True),
    ],
)
def test_a_later_iteration(first, second, step, meet):
    loop = loop_over(K, N, step, body=(loop_over(C),))
    earlier, later = (Pattern.of(Y.window((0, start + B), (32,)), Facts()) for start in (first, second))
    assert earlier.may_meet(later, outside((loop,)), loop) == meet


def random_index(rng, variables):
    index = ir.const(rng.randint(-6, 6))
    for var in rng.sample(variables, rng.randint(0, 3)):
        other = rng.choice(variables)
        opaque = [var // 2, var % 3, var * other, (var + other) % 4, ir.call("min", var, other), var ^ 1]
        term = rng.choice(opaque) if rng.random() < 0.2 else ir.cast(var, ir.i64) if rng.random() < 0.1 else var
        index += term * rng.choice([1, 1, 1, -1, 2, 3, 4, -4, 6, 12, 24])
    return index


def elements(view, values):
    """Those that the view reaches, at each point of the counters."""
    points = dict(zip((*values, ir.AXES[0]), np.meshgrid(*values.values(), range(3), indexing="ij"), strict=True))
    row, column = (evaluate(index, points) + 0 * points[B] for index in view.indices)
    return (row * 10_000 + column).reshape(-1, 3)


@pytest.mark.parametrize("seed", range(4))
def test_no_claim_is_false(seed):
    rng, claims = random.Random(seed), collections.Counter()
    for _ in range(250):
        start, step = rng.randint(-2, 2), rng.choice([1, 1, 2, 3, -1, -2])
        loop = loop_over(K, start + 3 * step, step, start)
        values = {B: range(3), C: range(rng.randint(1, 3)), N: range(2), K: range(start, start + 3 * step, step)}
        facts = Facts().within((B, C, N), map(len, values.values()))
        facts.learn((loop,))
        indices = [random_index(rng, [*values, ir.AXES[0]]) for _ in range(2)]
        shifts = [rng.choice([0, 0, rng.randint(-9, 9), random_index(rng, [*values])]) for _ in range(2)]
        first = ir.View(Y, (3,), tuple(indices))
        second = ir.View(Y, (3,), tuple(index + shift for index, shift in zip(indices, shifts, strict=True)))
        mine, theirs = elements(first, values), elements(second, values)
        both = np.hstack([mine, theirs])

        # Each of these has a row and a column for each point of the counters.
        points = np.array(list(itertools.product(*values.values())))
        gaps = {var: points[None, :, at] - points[:, None, at] for at, var in enumerate(values)}
        same = set(rng.sample([B, C, N], rng.randint(0, 3)))
        axes = rng.sample([*values], rng.randint(1, 2))

        def agree(variables, gaps=gaps):
            return np.logical_and.reduce([gaps[B] == gaps[B], *(gaps[var] == 0 for var in variables)])

        def meet(one, other):
            return (one[:, None, :, None] == other[None, :, None, :]).any(axis=(2, 3))

        def claim(name, is_claimed, holds, case=(first, second, same, axes, step)):
            assert holds or not is_claimed, (name, case)
            claims[name] += bool(is_claimed)

        one, other, hull = (Pattern.of(views, facts) for views in (first, second, (first, second)))
        across, is_same = meet(mine, theirs), same.__contains__
        claim("apart anywhere", not may_meet(first, second, facts), not across.any())
        claim("disjoint", not one.may_meet(other, is_same), not (across & agree(same)).any())
        later = across & agree(same) & (gaps[K] * step > 0)
        claim("disjoint later", not one.may_meet(other, is_same, loop), not later.any())
        for pattern, reached in ((one, mine), (hull, both)):
            met = meet(reached, reached) & agree(same - set(axes))
            claim("injective", pattern.is_injective(axes, is_same), agree(axes)[met].all())
            apart = pattern.tells_apart(axes, is_same)
            claim("tells apart", apart, agree(apart)[met].all())
            along = agree(values.keys() - {axes[0]})
            moved = (reached[None, :] - reached[:, None])[along]
            claim("invariant", pattern.ignores(Axis.of(axes[0])), not moved.any())
            if found := pattern.step(Axis.of(axes[0])):
                expected = gaps[axes[0]][along] * found.size * (10_000, 1)[found.dimension]
                claim("step", True, (moved == expected[:, None]).all())
    assert len(claims) == 7 and min(claims.values()) >= 10, claims
