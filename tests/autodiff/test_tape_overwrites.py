"""A tape's gradient is the true one, whatever happens to its arrays, and it keeps no more than that takes."""

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import CompileError, TilecError
from tilec.warp.host.tape import regions, slabs

Line, Grid = wp.array[float], wp.array2d[float]
X = np.array([0.5, 1.0, 1.25, 1.5], np.float32)


@wp.kernel
def square(x: Line, y: Line):
    i = wp.tid()
    y[i] = x[i] * x[i]


@wp.kernel
def add_into(x: Line, total: Line):
    i = wp.tid()
    total[i] += x[i]


def trained(values=X, **options):
    return wp.array(values, dtype=float, requires_grad=True, **options)


def blank(**options):
    return trained(0 * X, **options)


def check(x, expected):
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=1e-5, atol=1e-7)


def ones_for(y):
    return {y: wp.ones_like(y, requires_grad=False)}


# Later writes.


def test_buffers_that_take_turns():
    a, b = trained(), blank()
    with wp.Tape() as tape:
        for source, target in ((a, b), (b, a), (a, b)):
            wp.launch(square, 4, [source, target])
    tape.backward(grads=ones_for(b))
    check(a, 8 * X**7)
    np.testing.assert_allclose(a.numpy(), X**4)
    tape.backward(grads=ones_for(b))
    check(a, 16 * X**7)


OVERWRITES = {
    "zero_": lambda a: a.zero_(),
    "fill_": lambda a: a.fill_(3.0),
    "strided fill_": lambda a: a[::-1].fill_(3.0),
    "assign": lambda a: a.assign(X + 7),
    "copy": lambda a: wp.copy(a, wp.full(4, 3.0, device=a.device)),
    "launch": lambda a: wp.launch(square, 4, [wp.full(4, 3.0, device=a.device), a], record_tape=False, device="cpu"),
    "numpy": lambda a: a.numpy().fill(3.0),
    "asarray": lambda a: np.asarray(a).fill(3.0),
    "ptr": lambda a: wp.array(ptr=a.ptr, shape=4, dtype=float, device="cpu").fill_(3.0),
}


@pytest.mark.parametrize("overwrite", OVERWRITES.values(), ids=OVERWRITES)
@pytest.mark.parametrize("is_inside", [True, False])
def test_an_overwrite_keeps_the_old_value_and_cuts_its_gradient(overwrite, is_inside):
    with wp.ScopedDevice("cpu"):
        x, a, b, total, tape = trained(), blank(), blank(), blank(), wp.Tape()
        with tape:
            wp.launch(square, 4, [x, a])
            wp.launch(square, 4, [a, b])
            if is_inside:
                overwrite(a)
        if not is_inside:
            overwrite(a)
        with tape:
            wp.launch(add_into, 4, [a, total])
            wp.launch(add_into, 4, [b, total])
        overwrite(x)
        tape.backward(grads=ones_for(total))
    check(x, 4 * X**3)


def test_setting_up_an_input_inside_the_tape_does_not_cut_its_gradient():
    x, y = blank(), blank()
    for count in (1, 2):
        with wp.Tape() as tape:
            x.assign(X)
            wp.launch(square, 4, [x, y])
        tape.backward(grads=ones_for(y))
        check(x, count * 2 * X)


def test_writes_through_torch():
    torch = pytest.importorskip("torch")
    tensor = torch.tensor(X, device=wp.device_to_torch(None), requires_grad=True)
    x, a, b = wp.from_torch(tensor), blank(), blank()
    with wp.Tape() as tape:
        wp.launch(square, 4, [x, a])
        wp.launch(square, 4, [a, b])
    tensor.data.zero_()
    wp.to_torch(a, requires_grad=False).zero_()
    tape.backward(grads=ones_for(b))
    np.testing.assert_allclose(tensor.grad.cpu(), 4 * X**3, rtol=1e-6)
    assert not tensor.any()


@pytest.mark.parametrize("write", [lambda a: a.zero_(), lambda a: wp.launch(square, 4, [wp.ones(4), a])])
@pytest.mark.parametrize("is_torchs", [True, False])
def test_a_write_bumps_the_version_of_a_tensor_on_the_same_memory(write, is_torchs):
    torch = pytest.importorskip("torch")
    tensor = torch.ones(4, device=wp.device_to_torch(None))
    a = wp.from_torch(tensor) if is_torchs else wp.ones(4)
    tensor = tensor if is_torchs else wp.to_torch(a)
    loss = (torch.ones_like(tensor, requires_grad=True) * tensor).sum()
    write(a[:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_regions_are_compared_on_the_device():
    a, b = wp.array(X), wp.array(X)
    assert not regions._differ_on_device(a.regions[0], b.regions[0], None)
    b[3:].zero_()
    assert regions._differ_on_device(a.regions[0], b.regions[0], None)


def test_structs_vectors_and_commands_are_recorded_as_they_were():
    @wp.struct
    class Model:
        weights: Line
        picks: wp.array[int]
        scale: wp.vec2

    @wp.kernel
    def weigh(model: Model, total: Line):
        i = wp.tid()
        total[i] += model.weights[model.picks[i]] * model.scale[1]

    x, other, total = trained(), trained(), blank()
    model = Model(x, wp.array([0, 0, 1, 2], dtype=int), wp.vec2(0, 2))
    command = wp.launch(weigh, 4, [model, total], record_cmd=True)
    with wp.Tape() as tape:
        command.launch()
        model.scale[1], model.weights = 5.0, other
        model.picks.fill_(3)
        command.launch()
    command.set_param_by_name("total", blank())
    tape.backward(grads=ones_for(total))
    check(x, [4, 2, 2, 0])
    check(other, [0, 0, 0, 20])


def test_indices_that_are_reached_through_a_struct_in_an_array():
    @wp.struct
    class Table:
        picks: wp.array[int]

    @wp.kernel
    def pick(tables: wp.array[Table], x: Line, y: Line):
        i = wp.tid()
        y[i] = x[tables[0].picks[i]]

    x, y, picks = trained(), blank(), wp.array([0, 0, 1, 2], dtype=int)
    with wp.Tape() as tape:
        wp.launch(pick, 4, [wp.array([Table(picks)], dtype=Table), x, y])
    picks.fill_(3)
    tape.backward(grads=ones_for(y))
    check(x, [2, 1, 1, 0])


def test_a_copy_between_devices_and_one_that_overlaps():
    x = trained(device="cpu")
    with wp.Tape() as tape:
        y = x[::-1].to("cuda:0")
        wp.copy(y, y, dest_offset=1, count=3)
    assert y.list() == list(X[[3, 3, 2, 1]])
    tape.backward(grads={y: wp.array([1, 10, 100, 1000], dtype=float)})
    check(x, [0, 1000, 100, 11])


def test_views_and_copies_follow_a_gradient_that_is_set_afterwards():
    x, y = trained(), wp.zeros(4)
    with wp.Tape() as tape:
        wp.launch(square, 2, [x[:2], y[:2]])
        wp.copy(y, x, dest_offset=2, src_offset=2)
    y.grad = wp.ones(4)
    tape.backward()
    check(x, [2 * X[0], 2 * X[1], 1, 1])


def test_a_kernel_with_no_backward_pass_makes_constants():
    @wp.kernel(enable_backward=False)
    def reset(x: Line):
        x[wp.tid()] = 3.0

    x, a, total = blank(), blank(), blank()
    with wp.Tape() as tape:
        wp.launch(reset, 4, [x])
        wp.launch(square, 4, [x, a])
        wp.launch(add_into, 4, [a, total])
        wp.launch(reset, 2, [a])
        wp.launch(add_into, 4, [a, total])
    with pytest.warns(UserWarning, match="enable_backward=False"):
        tape.backward(grads=ones_for(total))
    check(x, [6, 6, 12, 12])


def test_a_callback_finds_its_arrays_as_they_were_and_owns_their_gradients():
    x, y = trained(), blank()
    with wp.Tape() as tape:
        wp.launch(square, 4, [x, y])
        wp.launch(square, 4, [y, y], record_tape=False)
        tape.record_func(lambda: y.grad.assign(2 * np.sqrt(y.numpy()) * y.grad.numpy()), [y])
    y.zero_()
    tape.backward(grads=ones_for(y))
    check(x, 4 * X**3)


def test_a_gradient_that_is_asked_for_too_late_is_refused():
    x, y = wp.array(X), blank()
    with wp.Tape() as tape:
        wp.launch(square, 4, [x, y])
    x.requires_grad = True
    tape.backward(grads=ones_for(y))
    check(x, 2 * X)
    x.zero_()
    with pytest.raises(TilecError, match="given a gradient after its launch"):
        tape.backward(grads=ones_for(y))


# Kernels that overwrite what they read.


@wp.kernel
def in_a_loop(x: Line, n: int):
    i = wp.tid()
    for _ in range(n):
        x[i] = x[i] * x[i]


@wp.kernel
def in_branches(x: Line, n: int):
    i = wp.tid()
    if x[i] < 0.0:
        x[i] = wp.sin(x[i])
    else:
        x[i] *= x[i]
    x[i] += x[i] * x[i] - x[i]


@wp.kernel
def element_by_element(x: Line, n: int):
    i = wp.tid()
    for j in range(n):
        if i < 2:
            x[i * n + j] = x[i * n + j] * x[i * n + j]
            x[i * n + j] = x[i * n + j] * x[i * n + j]


@wp.kernel
def as_a_tile(x: Line, n: int):
    t = wp.tile_load(x, shape=4)
    t = wp.tile_map(wp.mul, t, t)
    wp.tile_store(x, wp.tile_map(wp.mul, t, t))


@wp.kernel
def tile_in_a_loop(x: Line, n: int):
    for _ in range(n):
        t = wp.tile_load(x, shape=4)
        wp.tile_store(x, wp.tile_map(wp.mul, t, t))


IN_PLACE = [in_a_loop, in_branches, element_by_element, as_a_tile, tile_in_a_loop]


@pytest.mark.parametrize("kernel", IN_PLACE, ids=lambda kernel: kernel.key)
def test_a_kernel_that_overwrites_what_it_reads(kernel):
    x = trained()
    with wp.Tape() as tape:
        wp.launch(kernel, 4, [x, 2])
    np.testing.assert_allclose(x.numpy(), X**4)
    tape.backward(grads=ones_for(x))
    check(x, 4 * X**3)


def test_a_value_that_is_read_before_and_after_it_is_overwritten():
    @wp.kernel
    def both(x: Line, y: Line, z: Line):
        i = wp.tid()
        y[i] = x[i] * x[i]
        z[i] = x[i] * x[i]

    x, z = trained(), blank()
    with wp.Tape() as tape:
        wp.launch(both, 4, [x, x, z])
    tape.backward(grads=ones_for(z))
    check(x, 4 * X**3)


def test_views_that_overlap_in_part():
    @wp.kernel
    def square_tile(x: Line, y: Line):
        t = wp.tile_load(x, shape=3)
        wp.tile_store(y, wp.tile_map(wp.mul, t, t))

    x = trained()
    with wp.Tape() as tape:
        wp.launch_tiled(square_tile, 1, [x[:3], x[1:]], block_dim=32)
    tape.backward(grads={x: wp.array([1, 10, 100, 1000], dtype=float)})
    check(x, [1 + 20 * X[0], 200 * X[1], 2000 * X[2], 0])


def test_with_no_tape_an_overwritten_value_is_refused():
    x = trained()
    with pytest.raises(CompileError, match="may overwrite it"):
        wp.launch(square, 4, [x, x], adjoint=True)


def test_an_adjoint_launch_leaves_another_librarys_seed_alone():
    seed = np.ones(4, np.float32)
    with wp.ScopedDevice("cpu"):
        wp.launch(square, 4, [x := trained(), wp.zeros(4)], adj_inputs=[None, seed], adjoint=True)
    check(x, 2 * X)
    assert seed.tolist() == [1] * 4


def test_a_seed_may_repeat_one_element():
    x, one = trained(), wp.ones(1)
    seed = wp.array(ptr=one.ptr, shape=4, strides=(0,), dtype=float)
    wp.launch(square, 4, [x, blank()], adj_inputs=[None, seed], adjoint=True)
    check(x, 2 * X)


# A second pass.


def test_a_second_pass_adds_only_its_own_gradient():
    x, middle, first, second = trained(), blank(), blank(), blank()
    with wp.Tape() as tape:
        wp.launch(add_into, 4, [x, middle])
        wp.launch(square, 4, [middle, first])
        wp.launch(add_into, 4, [middle, second])
    for count, output in enumerate((first, first), 1):
        tape.backward(grads=ones_for(output))
        check(x, count * 2 * X)
    tape.backward(grads=ones_for(second))
    check(x, 4 * X + 1)
    tape.zero()
    first.grad.fill_(1)
    tape.backward()
    second.grad.fill_(1)
    tape.backward()
    check(x, 2 * X + 1)


@pytest.mark.parametrize("is_one_tape", [True, False])
def test_sums_that_are_cleared_and_made_again(is_one_tape):
    x, middle, total, tape = trained(), blank(), blank(), wp.Tape()
    for count in (1, 2):
        middle.zero_()
        total.zero_()
        with tape if is_one_tape else wp.Tape() as tape:
            wp.launch(add_into, 4, [x, middle])
            wp.launch(add_into, 4, [middle, total])
        tape.backward(grads=ones_for(total))
        check(x, count + 0 * X)


def test_tapes_in_a_chain():
    x, force, total, earlier, later = trained(), blank(), blank(), wp.Tape(), wp.Tape()
    for tape in (earlier, later):
        with tape:
            force.zero_()
            wp.launch(add_into, 4, [x, force])
            wp.launch(add_into, 4, [force, total])
    later.backward(grads=ones_for(total))
    earlier.backward()
    check(x, 2 + 0 * X)


def test_the_host_cuts_a_chain():
    x, force, totals, tapes = trained(), blank(), [blank(), blank()], [wp.Tape(), wp.Tape()]
    for tape, total in zip(tapes, totals, strict=True):
        force.zero_()
        with tape:
            wp.launch(add_into, 4, [x, force])
            wp.launch(add_into, 4, [force, total])
    for tape, total in zip(tapes[::-1], totals[::-1], strict=True):
        tape.backward(grads=ones_for(total))
    check(x, 2 + 0 * X)


@wp.kernel
def scale(w: Line, state: Line):
    state[wp.tid()] *= w[wp.tid()]


def test_a_state_that_each_tape_sets_up_afresh():
    w, state, total = trained(), blank(), blank()
    for _ in range(3):
        w.grad.zero_()
        with wp.Tape() as tape:
            state.assign(2 * X)
            wp.launch(scale, 4, [w, state])
            wp.launch(add_into, 4, [state, total])
        tape.backward(grads=ones_for(total))
        check(w, 2 * X)


@pytest.mark.parametrize("is_inside", [False, True])
def test_stretches_that_are_replayed_from_checkpoints(is_inside):
    w, state = trained(), blank()
    for stretch in (3, 2, 1, 0):
        if not is_inside:
            state.assign(X**stretch)
        with wp.Tape() as tape:
            if is_inside:
                state.assign(X**stretch)
            wp.launch(scale, 4, [w, state])
        tape.backward(grads=ones_for(state) if stretch == 3 else None)
    check(w, 4 * X**3)


@pytest.mark.parametrize("is_by_hand", [False, True])
def test_an_earlier_tapes_gradient_beside_a_new_seed_is_refused(is_by_hand):
    w, state, total = trained(), trained(), blank()

    def train():
        with wp.Tape() as tape:
            wp.launch(scale, 4, [w, state])
            wp.launch(add_into, 4, [state, total])
        total.grad.fill_(1.0)
        tape.backward(grads=None if is_by_hand else ones_for(total))
        return tape

    train().zero()
    train()
    check(w, X * X)
    with pytest.raises(TilecError, match=r"(?s)an earlier tape found.*zero\(\)"):
        train()


def test_a_retained_gradient_is_not_counted_twice():
    x, y = trained(), blank(retain_grad=True)
    with wp.Tape() as tape:
        wp.launch(square, 4, [x, y])
        wp.launch(square, 4, [x, y])
        wp.launch(add_into, 4, [y, total := blank()])
    tape.backward(grads=ones_for(total))
    check(x, 2 * X)
    check(y, 1 + 0 * X)


# Graphs.


@pytest.mark.parametrize("graphs", ["one", "two", "forward"])
def test_a_tape_in_a_graph_follows_each_launch_of_it(graphs):
    x, a, total = trained(), blank(), blank()
    seeds = ones_for(total)
    with wp.ScopedCapture() as forward:
        with wp.Tape() as tape:
            wp.launch(square, 4, [x, a])
            wp.launch(square, 4, [a, a])
            wp.launch(add_into, 4, [a, total])
        if graphs == "one":
            tape.backward(grads=seeds)
    if graphs == "two":
        with wp.ScopedCapture() as backward:
            tape.backward(grads=seeds)
    for values in (X, X + 1):
        x.assign(values)
        x.grad.zero_()
        wp.capture_launch(forward.graph)
        x.fill_(9.0)
        if graphs != "one":
            wp.capture_launch(backward.graph) if graphs == "two" else tape.backward(grads=seeds)
        check(x, 4 * values**3)
        assert x.list() == [9] * 4


def test_a_graph_that_overwrites_a_tapes_arrays():
    x, y = trained(), blank()
    with wp.ScopedCapture() as capture:
        wp.launch(square, 4, [x, x])
    with wp.Tape() as tape:
        wp.launch(square, 4, [x, y])
    wp.capture_launch(capture.graph)
    wp.capture_launch(capture.graph)
    tape.backward(grads=ones_for(y))
    check(x, 2 * X)
    with wp.Tape() as tape:
        wp.capture_launch(capture.graph)
    with pytest.raises(TilecError, match="launched inside the tape"):
        tape.backward(grads=ones_for(x))


# Memory.

WIDTH = 300


@wp.kernel
def by_views(x: Line, y: Line):
    i = wp.tid()
    y[i] = wp.sin(x[i])


@wp.kernel
def by_rows(states: Grid, t: int):
    i = wp.tid()
    states[t + 1, i] = wp.sin(states[t, i])


@wp.kernel
def by_offsets(x: Line, y: Line, source: int, target: int, step: int):
    i = wp.tid()
    y[target + i * step] = wp.sin(x[source + i * step])


@wp.kernel
def by_counter(states: Grid, counter: wp.array[int]):
    i = wp.tid()
    states[counter[0] + 1, i] = wp.sin(states[counter[0], i])


def counted(states, t, counter):
    counter.fill_(t)
    wp.launch(by_counter, WIDTH, [states, counter])


def flat(states, source, target, step):
    wp.launch(by_offsets, WIDTH, [states.flatten(), states.flatten(), source, target, step])


TRAJECTORIES = {  # each takes one step, and says whether time is the last axis in memory
    "views": (lambda states, t, _: wp.launch(by_views, WIDTH, [states[t], states[t + 1]]), False),
    "columns": (lambda states, t, _: wp.launch(by_views, WIDTH, [states[:, t], states[:, t + 1]]), True),
    "rows": (lambda states, t, _: wp.launch(by_rows, WIDTH, [states, t]), False),
    "flat": (lambda states, t, _: flat(states, t * WIDTH, (t + 1) * WIDTH, 1), False),
    "interleaved": (lambda states, t, _: flat(states, t, t + 1, states.shape[1]), True),
    "counter": (counted, False),
}


def bytes_taken(step, is_time_last, steps, monkeypatch):
    """All that a tape and its backward pass allocate, freed or not."""
    start = np.zeros((steps + 1, WIDTH), np.float32)
    start[0], seed = 1.0, np.zeros_like(start)
    seed[-1] = 1.0
    order = np.transpose if is_time_last else np.asarray
    states, seed, counter = trained(order(start)), wp.array(order(seed)), wp.zeros(1, dtype=int)
    sizes, native = [], wp.get_device().native
    allocate = native.allocate
    with monkeypatch.context() as patch:
        patch.setattr(native, "allocate", lambda size, *rest: (sizes.append(size), allocate(size, *rest))[1])
        with wp.Tape() as tape:
            for t in range(steps):
                step(states, t, counter)
        tape.backward(grads={states: seed})
    slopes = np.cos(order(states.numpy())[:-1].astype(np.float64)).prod(axis=0)
    np.testing.assert_allclose(order(states.grad.numpy())[0], slopes, rtol=1e-3)
    return sum(sizes)


@pytest.mark.parametrize("spelling", TRAJECTORIES)
def test_a_trajectory_is_not_copied(spelling, monkeypatch):
    few, many = (bytes_taken(*TRAJECTORIES[spelling], steps, monkeypatch) for steps in (20, 200))
    if spelling == "counter" and not wp.get_device().native.is_emulator:
        counter = 2 * slabs.ALIGNMENT  # a GPU saves it in slabs that are half full or more
        assert few <= 4 * WIDTH + 20 * counter
        assert many <= 4 * WIDTH + 200 * counter
    else:
        assert few <= 4 * WIDTH + 20 * 4
        assert many - few <= 180 * 4  # the counter


def test_only_what_the_backward_pass_reads_is_kept():
    x, total = trained(), blank()
    with wp.Tape() as tape:
        wp.launch(add_into, 4, [x, total])
        x.zero_()
        wp.launch(square, 4, [total, x])
    for _ in range(3):
        total.zero_()
    assert len(tape._recorder.late()) == 1
    assert not any(done.saved for done in tape._recorder.steps())
