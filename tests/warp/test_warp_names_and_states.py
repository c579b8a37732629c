"""What must not change behind a kernel's back: its block's size, the tile that a name means, and a random stream."""

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import TilecError, UnsupportedError
from tilec.warp.lowering.programs import Form


def traced(body, block_dim=256):
    step = wp.func(body)

    @wp.kernel(module="unique")
    def kernel(a: wp.array[int], b: wp.array[int], states: wp.array[wp.uint32]):
        keys = wp.tile_load(a, 256)
        wp.tile_sort(keys, keys)
        step(a, b, states, keys)
        wp.tile_store(b, keys)

    return kernel.compiled(Form(block_dim, 1, tiled=True)).program.kernels[0]


def counts(a, b, states, t):
    b[0] = b[0] + 1


def counts_through_another_name(a, b, states, t):
    b[0] = a[0] + 1


def claims(a, b, states, t):
    if b[0] == 0:
        b[0] = 1


def doubles_an_element(a, b, states, t):
    t[0] *= 2


def draws(a, b, states, t):
    wp.randi(states[0])


@wp.func
def tally(key: int, bins: wp.array[int]):
    bins[key] = bins[key] + 1
    return key


def tallies(a, b, states, t):
    wp.tile_map(tally, t, b)


def marks(a, b, states, t):
    b[0] = t[0]


@pytest.mark.parametrize("body", [counts, counts_through_another_name, claims, doubles_an_element, draws, tallies])
def test_a_block_keeps_its_size_if_a_statement_would_show_being_repeated(body):
    assert traced(body).block_dim == 256


def test_a_block_is_resized_around_a_plain_store():
    assert traced(marks).block_dim == 32


def test_an_update_beside_a_product_happens_once():
    @wp.kernel
    def square(a: wp.array2d[wp.float16], c: wp.array2d[float], calls: wp.array[float]):
        tile, total = wp.tile_load(a, (16, 16)), wp.tile_zeros((16, 16))
        wp.tile_matmul(tile, tile, total)
        wp.tile_store(c, total)
        calls[0] = calls[0] + 1.0

    calls, c = wp.zeros(1), wp.zeros((16, 16))
    wp.launch_tiled(square, dim=1, inputs=[wp.ones((16, 16), dtype=wp.float16), c, calls], block_dim=1)
    assert (calls.list(), c.numpy().min()) == ([1], 16)


def result_of(body, n):
    step = wp.func(body)

    @wp.kernel(module="unique")
    def kernel(n: int, out: wp.array[float]):
        t = wp.tile_ones(4)
        wp.tile_store(out, step(t, n), 4)
        wp.tile_store(out, t)

    out = wp.zeros(8)
    wp.launch_tiled(kernel, dim=1, inputs=[n, out], block_dim=4)
    return out.list()


@wp.func
def mark(t: wp.tile[float, 4]):
    t[0] = 100.0


def rebinds_in_a_branch(t, n):
    if n > 0:
        t = t * 2.0
    t[0] = 100.0
    return t


def rebinds_in_a_loop(t, n):
    for _ in range(n):
        t = t * 2.0
    t += t
    return t


def rebinds_under_a_view(t, n):
    own = t * 1.0
    view = own[:]
    if n > 0:
        own = own * 2.0
    own[0] = 100.0
    return view


def changes_a_choice(t, n):
    other = t * 2.0
    mark(t if n > 0 else other)
    return other


@pytest.mark.parametrize("body", [rebinds_in_a_branch, rebinds_in_a_loop, rebinds_under_a_view, changes_a_choice])
def test_a_write_that_a_copy_would_hide_is_refused(body):
    with pytest.raises(UnsupportedError, match="would miss the write at line"):
        result_of(body, 0)


def only_reads_after_rebinding(t, n):
    t[1] = 3.0
    for _ in range(n):
        t = t * 2.0
    copy = t
    copy[0] = 100.0
    return copy


def names_a_choice(t, n):
    other = t * 2.0
    chosen = t if n > 0 else other
    mark(chosen)
    return chosen + other


@wp.func
def doubled(t: wp.tile[float, 4], times: int):
    for _ in range(times):
        t = t * 2.0
    return t


def updates_in_place_before_rebinding(t, n):
    for _ in range(n):
        t += t
    if n > 0:
        t = t * 2.0
    return t


def names_a_result(t, n):
    result = doubled(t, n)
    mark(result)
    return result


def keeps_a_view_through_a_loop(t, n):
    own, total = t * 1.0, wp.tile_zeros(4)
    if n > 0:
        own = own * 3.0
    view = own[:]
    for _ in range(n):
        total += view
        own = own * 2.0
    return total + own


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (only_reads_after_rebinding, [1, 3, 1, 1, 100, 12, 4, 4]),
        (names_a_choice, [1, 1, 1, 1, 102, 3, 3, 3]),
        (updates_in_place_before_rebinding, [4] * 4 + [8] * 4),
        (names_a_result, [1, 1, 1, 1, 100, 4, 4, 4]),
        (keeps_a_view_through_a_loop, [1] * 4 + [18] * 4),
    ],
)
def test_rebinding_leaves_the_old_tile_alone(body, expected):
    assert result_of(body, 2) == expected


@wp.struct
class Walker:
    state: wp.uint32
    spare: wp.vec2ui


@wp.struct
class World:
    state: wp.uint32
    states: wp.array[wp.uint32]


@wp.func
def second_draw(walker: Walker):
    wp.randu(walker.state)
    return wp.randu(walker.state)


def test_a_draw_advances_its_state_wherever_that_is_kept():
    @wp.kernel
    def draw(world: World, walkers: wp.array[Walker], which: int, out: wp.array2d[wp.uint32]):
        seed = world.state
        plain, aliased, walker, pair = seed, seed, Walker(seed, wp.vec2ui(seed)), (seed, 1)
        shared, next_word, before = wp.tile_full(2, seed), wp.randu, world
        out[9, 0] = second_draw(Walker(seed, wp.vec2ui()))
        for k in range(out.shape[1]):
            out[0, k] = wp.randu(plain)
            out[1, k] = wp.randu(state=walker.state)
            out[2, k] = wp.randu(walker.spare[which])
            out[3, k] = wp.randu(world.states[0])
            out[4, k] = wp.randu(walkers[0].spare.y)
            out[5, k] = wp.randu(shared[which])
            out[6, k] = wp.randu(world.state)
            out[7, k] = next_word(aliased)
            out[8, k] = wp.randu(pair[0])
        out[9, 1] = before.state

    world, walker, out = World(), Walker(), wp.zeros((10, 3), dtype=wp.uint32)
    world.state, world.states, walker.spare = 7, wp.array([7], dtype=wp.uint32), wp.vec2ui(0, 7)
    wp.launch(draw, dim=1, inputs=[world, wp.array([walker], dtype=Walker), 1, out])
    stream, *others, last = out.numpy().tolist()
    assert len(set(stream)) == 3 and others == [stream] * 8
    assert (world.states.list(), last) == (stream[2:], [stream[1], 7, 0])


@wp.func
def jitter(scale: float, state: wp.uint32):
    return scale * wp.randf(state)


@wp.func
def through_another(state: wp.uint32):
    return jitter(state=state, scale=1.0)


@wp.func
def handed_back(state: wp.uint32):
    value = wp.randf(state)
    return value, state


def twice(state, n):
    return jitter(1.0, state) - jitter(1.0, state)


def in_each_pass(state, n):
    total = float(0)
    for _ in range(n):
        total += through_another(state)
    return total


def and_then_itself(state, n):
    walker = Walker(state, wp.vec2ui())
    if n > 0:
        second_draw(walker)
    return wp.randf(walker.state)


def goes_on(state, n):
    total = float(0)
    for _ in range(n):
        value, state = handed_back(state)
        total += value
    return total


def one_or_the_other(state, n):
    first = wp.randf(state)
    for k in range(n):
        if k == 1:
            return first + jitter(1.0, state)
    return jitter(2.0, state) if n > 0 else jitter(3.0, state)


def on_purpose(state, n):
    first, same = wp.randf(state), state
    return first + jitter(2.0, same) - jitter(1.0, state)


def drawn_by(body):
    """Its result, and the sum of the stream's first two numbers."""
    step, out = wp.func(body), wp.zeros(2)

    @wp.kernel
    def kernel(out: wp.array[float], n: int):
        state = wp.rand_init(3)
        out[0] = step(wp.rand_init(3), n)
        out[1] = wp.randf(state) + wp.randf(state)

    wp.launch(kernel, dim=1, inputs=[out, 2])
    return out.numpy()


@pytest.mark.parametrize("body", [twice, in_each_pass, and_then_itself])
def test_a_state_that_a_function_drew_from_is_spent(body):
    with pytest.raises(TilecError, match=r"(?s)would repeat its numbers.*return the state"):
        drawn_by(body)


@pytest.mark.parametrize("body", [goes_on, one_or_the_other, on_purpose])
def test_a_function_may_draw_from_a_state_once(body):
    np.testing.assert_allclose(*drawn_by(body), rtol=1e-6)


def test_products_of_halves_need_be_in_range_only_at_the_end():
    @wp.kernel
    def multiply(a: wp.array2d[wp.float16], out: wp.array2d[wp.float16]):
        t = wp.tile_load(a, (2, 2))
        wp.tile_store(out[0], wp.tile_dot(t[0], t[1]))
        wp.tile_store(out[1], wp.tile_matmul(t, t, alpha=2.0**-26)[0])

    out = wp.zeros((2, 1), dtype=wp.float16)
    wp.launch_tiled(multiply, dim=1, inputs=[wp.array(np.float16([[512, 512], [512, -511]])), out], block_dim=4)
    assert out.numpy().tolist() == [[512], [2.0**-7]]


def test_verify_fp_reports_what_is_not_finite(capfd, monkeypatch):
    @wp.kernel
    def invert(x: wp.array[float], y: wp.array[float], z: wp.array[float]):
        wp.tile_store(y, 1.0 / wp.tile_load(x, 4))
        z[0] = wp.log(x[1])

    monkeypatch.setattr(wp.config, "verify_fp", True)
    wp.launch_tiled(invert, dim=1, inputs=[wp.array(np.float32([1, 0, 2])), wp.zeros(3), wp.zeros(1)], block_dim=1)
    wp.synchronize()
    reports = [line.partition("`")[2] for line in capfd.readouterr().out.splitlines()]
    assert reports == ["y` is given inf, which is not finite", "z` is given -inf, which is not finite"]
