"""Arguments that an operator must not take for something else: aliases, learnable scalars, and what it overwrites."""

import importlib
import itertools

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture
def ops(shipped):
    return importlib.import_module("shipped_cuda.torch_ops")


@pytest.fixture
def ones(torch_device):
    return lambda *shape, **options: torch.ones(shape, device=torch_device, **options)


def test_a_write_in_inference_mode_is_seen_by_autograd(ops, ones):
    totals, x = ones(3), ones(3, 8)
    loss = (ones(3, requires_grad=True) * totals).sum()
    with torch.inference_mode():
        ops.add_squares(x, totals, dim=(3,))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def add_to_column(ops, table, column):
    table = table * 1
    ops.add_squares(table[:, :8], table[:, column], dim=(len(table),))
    return table


@pytest.mark.parametrize(("records", "is_compiled"), [(True, False), (False, True)])
def test_a_written_argument_that_is_copied_must_overlap_no_other(ops, ones, records, is_compiled):
    function = torch.compile(add_to_column, backend="aot_eager", fullgraph=True) if is_compiled else add_to_column
    table = ones(3, 9, requires_grad=records)
    assert add_to_column(ops, table.detach(), 7)[:, 7].tolist() == [9] * 3
    with pytest.raises((ValueError, RuntimeError), match="`totals` is written and overlaps `x`"):
        function(ops, table, 7)
    result = function(ops, table, 8)
    assert result.tolist() == [[1] * 8 + [9]] * 3
    if records:
        result.sum().backward()
        assert table.grad.tolist() == [[3] * 8 + [1]] * 3


def test_a_copy_of_an_argument_is_no_alias_under_torch_compile(ops, ones):
    def function(table):
        totals = table.clone()
        ops.add_squares(table, totals[:, 0], dim=(len(table),))
        return totals

    backend = "inductor" if ones().is_cuda else "aot_eager"
    assert torch.compile(function, backend=backend, fullgraph=True)(ones(3, 8)).tolist() == [[9] + [1] * 7] * 3


def test_views_that_share_an_element_are_never_taken_to_be_apart(shipped):
    overlap = importlib.import_module("shipped_cuda._runtime.torch_library.aliasing")._overlap
    whole = torch.arange(24).reshape(4, 6)
    cuts = [slice(None), slice(0, 2), slice(2, 4), slice(0, None, 2), slice(1, None, 2), 1]
    views = [whole[rows, columns] for rows in cuts for columns in cuts]
    for first, second in itertools.product(views, repeat=2):
        assert overlap(first, second) or set(first.flatten().tolist()).isdisjoint(second.flatten().tolist())
    assert not any(overlap(*pair) for pair in [(whole[:, 3:], whole[:, :3]), (whole[::2], whole[1::2].T)])


def test_a_scalar_that_needs_a_gradient_is_refused(ops, ones):
    x, rate = ones(4), ones(requires_grad=True)
    calls = [
        lambda: ops.wave(x, x, rate),
        lambda: ops.wave(x, x, rate=rate * 2),
        lambda: torch.ops.shipped_cuda.wave(x, x, rate),
        lambda: ops.größen(x.double(), True, 1, 1.0, 1, [1.0, 2.0, rate, 4.0], dim=(1,)),
    ]
    for call in calls:
        with pytest.raises(TypeError, match="requires a gradient, but a scalar parameter gets none"):
            call()
    with torch.no_grad():
        torch.testing.assert_close(ops.wave(x, x, rate), x.sin())
    torch.testing.assert_close(ops.wave(x, x, rate.detach()), x.sin())


def test_a_build_is_told_apart_before_torch_has_loaded_its_settings(ops, shipped, monkeypatch):
    monkeypatch.delattr(torch.compiler, "config", raising=False)
    operators = importlib.import_module("shipped_cuda._runtime.torch_library.operators").Operators(
        shipped._package, "shipped_again"
    )
    assert operators["wave"] is torch.ops.shipped_again.wave.default


def test_only_a_call_that_nothing_watches_bypasses_the_dispatcher(ops, ones, monkeypatch):
    from torch.overrides import TorchFunctionMode
    from torch.utils._python_dispatch import TorchDispatchMode

    layers = importlib.import_module("shipped_cuda._runtime.torch_library.operators")
    dispatched, below = [], layers._below_autograd
    monkeypatch.setattr(layers, "_below_autograd", lambda: dispatched.append(True) or below())

    def is_dispatched(x):
        gain = torch.ones_like(x)
        for _ in range(2):  # the first of its kind always is
            dispatched.clear()
            ops.wave(x, gain, 2.0)
        return bool(dispatched)

    def passing(base, method):
        def note(self, call, types, args=(), kwargs=None):
            dispatched.extend([True] * (call is ops.wave))
            return call(*args, **kwargs or {})

        return type("Mode", (base,), {method: note})()

    x, gain, learnt = ones(4), ones(4), torch.nn.Parameter(ones(4))
    assert not is_dispatched(x) and not is_dispatched(ones(9))
    with torch.no_grad():
        assert not is_dispatched(learnt)
    assert is_dispatched(learnt) and is_dispatched(x.to("meta"))
    modes = passing(TorchDispatchMode, "__torch_dispatch__"), passing(TorchFunctionMode, "__torch_function__")
    for watcher in (*modes, torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])):
        with watcher:
            assert is_dispatched(x)
    with torch.autocast(x.device.type, torch.bfloat16):
        assert ops.wave(x.bfloat16(), x, 2.0).dtype == torch.float32
    torch.testing.assert_close(torch.vmap(ops.wave, (0, None, None))(ones(2, 4), gain, 2.0), (2 * ones(2, 4)).sin())
    torch.testing.assert_close(ops.wave(torch._neg_view(x), x, 2.0), (-2 * x).sin())


def test_a_repeated_call_is_still_recorded_checked_and_counted(shipped, ones):
    package = shipped._package
    ops = importlib.import_module("shipped_cuda._runtime.torch_library.operators").Operators(package, "repeated")
    x, gain, table, totals = ones(4, requires_grad=True), ones(4), ones(4, 8), ones(4)

    def warm(name, *arguments, **keywords):
        kernel = ops._operators[name]._kernel
        ops[name](*arguments, **keywords)
        kernel._last.is_stale = None  # as on a GPU; the emulator would read its settings at each call
        for _ in range(3):
            ops[name](*arguments, **keywords)
        return kernel

    with torch.no_grad():
        (y,) = warm("wave", x, gain, 1.0).repeat((x, gain * 2, 3.0), None)
        torch.testing.assert_close(y, 2 * (3 * x).sin())
        with pytest.raises(ValueError, match="`gain` has shape"):
            ops["wave"](x, ones(3), 1.0)
    assert ops["wave"](x, gain, 1.0).requires_grad

    kernel, version = warm("add_squares", table, totals, dim=[4]), totals._version
    assert kernel.repeat((table, totals), (4,)) and totals._version > version
    ops["add_squares"](table, totals, dim=[2])
    assert totals.tolist() == [49, 49, 41, 41]
