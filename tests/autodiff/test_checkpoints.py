"""Long loops keep their states in a workspace of bounded size, and long kernels cost in proportion to their length."""

import numpy as np
import pytest
from gradient_checks import Sketch, backward_of, check_gradients, count, sin

from tilec import ir
from tilec.autodiff import checkpoints
from tilec.autodiff.rules import loops
from tilec.build.compile import plan_variants
from tilec.ir import THREAD


@pytest.fixture
def cramped(monkeypatch):
    """Two slots, with room for a few states in each."""
    monkeypatch.setattr(checkpoints, "SLOTS", (2,))
    monkeypatch.setattr(checkpoints, "WORKSPACE_BYTES", 2 * 3 * 5000)


def tile_recurrence(blocks, steps):
    """Block `b` makes `steps + b` iterations, and steers its loads by a counter of its own."""
    k = Sketch(blocks=blocks)
    x, y = k.array("x", 24, 600), k.array("y", blocks, 600)
    state, row = k.load(x.window((k.block, 0), (600,))), k.variable("row", ir.const(0))
    with k.loop(k.block + (k.number("steps", steps[0]) if isinstance(steps, list) else steps)):
        k.map(lambda old, new: sin(old) * new, state, k.load(x.window((k.let(row.load()), 0), (600,))), into=state)
        k.store(row, (row.load() + 5) % 24)
    k.copy(state, y.window((k.block, 0), (600,)))
    return k


def thread_recurrence(steps):
    k = Sketch(blocks=3)
    x, y = k.array("x", 96), k.array("y", 96)
    at, steps = k.block * 32 + THREAD, k.number("steps", steps)
    value = k.variable("value", x[at].load())
    with k.loop(2), k.loop(0, start=steps + THREAD % 3, step=-2):
        k.store(value, value.load() + sin(value.load()) * x[at].load() * 0.01)
    k.store(y[at], value.load())
    return k


def test_a_loop_that_fits_its_tape_is_replayed_once():
    k = tile_recurrence(3, 9)
    backward = backward_of(k)
    assert count(backward, ir.For) == 2 and [array.shape for array in backward.workspaces] == [(33, 600), (33,)]
    check_gradients(k)


@pytest.mark.parametrize("steps", [7, [0], [5]], ids=str)
def test_blocks_share_slots_and_outrun_their_tapes(cramped, steps):
    check_gradients(tile_recurrence(5, steps))


@pytest.mark.parametrize(("local_bytes", "is_on_chip"), [(8, False), (512, True)])
def test_each_thread_has_its_own_states(cramped, monkeypatch, local_bytes, is_on_chip):
    """On the chip there are 5 marks, each for 5 iterations."""
    monkeypatch.setattr(loops, "LOCAL_TAPE_BYTES", local_bytes)
    monkeypatch.setattr(loops, "LONGEST_TAPE", 5)
    for steps in (-3, 301):
        assert (not backward_of(thread_recurrence(steps)).workspaces) == is_on_chip
        check_gradients(thread_recurrence(steps))


def test_the_workspace_is_bounded_whatever_the_grid_and_the_loop():
    k = tile_recurrence(1, 10**6)
    k.grid = 10**6
    workspaces = backward_of(k).workspaces
    assert checkpoints.WORKSPACE_BYTES / 2 < sum(array.bytes for array in workspaces) <= checkpoints.WORKSPACE_BYTES


def test_a_tile_that_only_waits_to_be_used_again_is_never_cleared():
    k = Sketch()
    x, y = k.array("x", 4, 8), k.array("y", 4, 8)
    tile = k.tile((8,))
    with k.loop(4) as row:
        k.copy(x.window((row, 0), (8,)), tile)
        k.copy(k.map(lambda value: value * 2.0, tile), y.window((row, 0), (8,)))
    fills = [
        op for op in ir.find(backward_of(k), ir.Parallel) if getattr(op.body[0], "value", None) == ir.const(0, ir.f64)
    ]
    assert [op.body[0].target.buffer.name for op in fills] == ["d_y"]
    check_gradients(k)


def straight_line(lines):
    k = Sketch()
    x, w, y = (k.array(name, 32, dtype=ir.f32) for name in "xwy")
    value, weight = k.let(x[THREAD].load(), "value"), k.let(w[THREAD].load(), "weight")
    for _ in range(lines):
        value = k.let(sin(value * weight) + value * weight, "value")
    k.store(y[THREAD], value)
    return backward_of(k)


def test_a_long_kernel_has_short_statements_and_calls_its_sines():
    short, long = straight_line(10), straight_line(100)
    longest = [max(expr.length for expr in ir.find(program, ir.Expr)) for program in (short, long)]
    assert longest[1] <= longest[0] + 10 and count(long, ir.Node) <= 11 * count(short, ir.Node)
    sources = [next(plan_variants(program, "sm_80")).sources[0] for program in (short, long)]
    assert "outlined" not in sources[0] and "tc::cos(" not in sources[1] and "tc::outlined::cos(" in sources[1]
    assert np.isclose(len(sources[1]) / len(sources[0]), 8, atol=3)
