"""Events, streams that fork a capture, and branches and loops that the device decides."""

import contextlib

import numpy as np
import pytest

import tilec.warp as wp
from tilec.diagnostics import TilecError
from tilec.runtime import DeviceError


@wp.kernel
def add(x: wp.array[int], amount: int):
    x[wp.tid()] += amount


@wp.kernel
def parity(x: wp.array[int], odd: wp.array[int]):
    odd[0] = 6 * (x[0] % 2)


def bump(x, amount=1):
    wp.launch(add, dim=len(x), inputs=[x, amount])


def counters(*values):
    return [wp.full(1, value, dtype=int) for value in values]


def values(*arrays):
    return [int(each.numpy()[0]) for each in arrays]


@pytest.mark.parametrize("is_captured", [False, True])
@pytest.mark.parametrize("own_stream", [False, True])
def test_a_branch_inside_a_loop(is_captured, own_stream):
    left, odd, odds, evens, beside = counters(0, 0, 0, 0, 0)
    side = wp.Stream()

    def count_odd():
        bump(odds)
        odd.zero_()  # the other arm must still not run

    def iteration(step):
        with wp.ScopedStream(side, sync_exit=True):
            bump(beside, 10)
        wp.launch(parity, dim=1, inputs=[left, odd])
        wp.capture_if(odd, count_odd, lambda: bump(evens))
        wp.copy(left, wp.clone(left))  # a body may allocate
        bump(left, step)

    def work():
        with wp.ScopedStream(side):  # still open when the loop begins
            bump(beside)
        wp.wait_stream(side)
        wp.capture_while(left, iteration, step=-1)

    with wp.ScopedStream(wp.Stream() if own_stream else None):
        if is_captured:
            with wp.ScopedCapture() as capture:
                work()
            assert values(beside) == [0]
        for count, expected in [(5, [3, 2, 51]), (0, [3, 2, 52]), (1, [4, 2, 63])]:
            left.fill_(count)
            wp.capture_launch(capture.graph) if is_captured else work()
            assert values(odds, evens, beside) == expected


def test_graphs_as_bodies_and_parts():
    flag, total = counters(0, 0)
    with wp.ScopedCapture() as part:
        bump(total, 7)
    with wp.ScopedCapture() as whole:
        wp.capture_launch(part.graph)
        wp.capture_if(flag, on_false=part.graph)
        wp.capture_if(flag, on_true=lambda: None)
    wp.capture_launch(whole.graph)
    flag.fill_(-1)
    wp.capture_launch(whole.graph)
    assert values(total) == [21]
    with pytest.raises(DeviceError, match="cannot be a part of another"), wp.ScopedCapture():
        wp.capture_launch(whole.graph)
    with pytest.raises(ZeroDivisionError), wp.ScopedCapture():
        wp.capture_while(flag, lambda: 1 / 0)
    with pytest.raises(TypeError, match="must be of int32"), wp.ScopedCapture():
        wp.capture_if(wp.zeros(1), part.graph)
    bump(total)
    assert values(total) == [22]


def test_events_order_streams_and_keep_time():
    (x,), side = counters(0), wp.Stream(priority=-1)
    start, end = wp.Event(enable_timing=True), wp.Event(enable_timing=True)
    with wp.ScopedCapture() as capture:
        assert wp.get_stream() in wp.get_device().captures and not side.is_capturing
        wp.record_event(start)
        side.wait_event(wp.record_event())
        assert side.is_capturing
        wp.launch(add, dim=1, inputs=[x, 3], stream=side)
        wp.wait_event(side.record_event())
        wp.record_event(end)
    assert values(x) == [0] and not wp.get_device().captures
    wp.capture_launch(capture.graph)
    assert 0 < wp.get_event_elapsed_time(start, end) < 60_000
    assert values(x) == [3] and end.is_complete and side.is_complete


def test_a_tape_follows_an_eager_loop_and_refuses_a_captured_one():
    @wp.kernel
    def accumulate(x: wp.array[float], y: wp.array[float], left: wp.array[int]):
        y[0] += x[0] * x[0]
        left[0] -= 1

    x, y, (left,) = wp.full(1, 2.0, requires_grad=True), wp.zeros(1, requires_grad=True), counters(3)
    with wp.Tape() as tape:
        wp.capture_while(left, lambda: wp.launch(accumulate, dim=1, inputs=[x, y, left]))
    tape.backward(y)
    np.testing.assert_array_equal(x.grad.numpy(), [12])
    with wp.ScopedCapture(), wp.Tape() as tape:
        wp.capture_while(left, lambda: wp.launch(accumulate, dim=1, inputs=[x, y, left]))
    with pytest.raises(TilecError, match="captured branch or loop"):
        tape.backward(y)


@pytest.mark.gpu
def test_a_loop_in_a_graph_of_torchs():
    torch = pytest.importorskip("torch")
    left, total = counters(0, 0)
    bump(total, 0)
    graph, other = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    with torch.cuda.graph(graph), wp.ScopedStream(wp.stream_from_torch(), sync_enter=False):
        wp.capture_while(left, lambda: (bump(left, -1), bump(total, 2)))
        other += 1
    left.fill_(4)
    graph.replay()
    assert values(total) == [8] and other.item() == 1


def test_a_launch_on_the_cpu_is_never_part_of_a_gpus_graph(device):
    x = wp.zeros(1, dtype=int, device="cpu")
    refused = pytest.raises(RuntimeError, match="capturing cuda:0") if device.is_emulator else contextlib.nullcontext()
    with wp.ScopedCapture("cuda:0") as capture, refused:
        wp.launch(add, dim=1, inputs=[x, 1], device="cpu")
    wp.capture_launch(capture.graph)
    assert values(x) == [0 if device.is_emulator else 1]
