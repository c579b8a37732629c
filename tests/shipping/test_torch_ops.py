"""A built package's kernels as torch.library operators."""

import importlib

import pytest
from shipping import run

from tilec.runtime import gpu_count

torch = pytest.importorskip("torch")
BACKEND = "inductor" if gpu_count() else "aot_eager"  # on a CPU, inductor spends most of a minute compiling C++


@pytest.fixture
def ops(shipped):
    return importlib.import_module("shipped_cuda.torch_ops")


@pytest.fixture
def randn(torch_device):
    torch.manual_seed(0)
    return lambda *shape, **options: torch.randn(shape, device=torch_device, **options)


def model(ops, x, gain, table):
    totals = gain * 2
    ops.add_squares(table * x[:, None], totals, dim=(len(x),))
    cube, _ = ops.power(ops.wave(x, totals, 0.5), gain.detach())
    return cube.sum()


def reference(x, gain, table):
    totals = gain * 2 + (table * x[:, None]).square().sum(dim=1)
    return ((torch.sin(x * 0.5) * totals) ** 3 + gain.detach()).sum()


def assert_same_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad(loss, inputs) for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_an_operator_has_its_kernels_docstring(ops, shipped):
    lines = [line.strip() for line in shipped.power.__doc__.strip().splitlines() if "stream:" not in line]
    assert [line.strip() for line in ops.power.__doc__.splitlines()] == lines and "Returns:" in lines


@pytest.mark.parametrize("is_compiled", [False, True])
def test_derived_and_written_gradients_match_torchs(ops, randn, is_compiled):
    function = torch.compile(model, fullgraph=True, dynamic=True, backend=BACKEND) if is_compiled else model
    for size in (33, 5):
        inputs = [randn(*shape, requires_grad=True) for shape in ((size,), (size,), (size, 8))]
        assert_same_gradients(function(ops, *inputs), reference(*inputs), inputs)


def test_an_input_that_needs_no_gradient_gets_none(ops, randn):
    x, gain = randn(40), randn(40, requires_grad=True)
    assert_same_gradients(ops.wave(x, gain, 2).sum(), (torch.sin(2 * x) * gain).sum(), [gain])


def test_the_callers_seed_is_left_alone(ops, randn):
    seed = randn(40)
    kept = seed.clone()
    ops.wave(randn(40, requires_grad=True), randn(40), 1.0).backward(seed)
    assert torch.equal(seed, kept)


@pytest.mark.parametrize("name", ["wave", "power", "mirrored", "add_squares"])
def test_opcheck(ops, randn, name):
    x = randn(9, requires_grad=name != "mirrored")
    arguments, keywords = {
        "wave": ((x, randn(9), 0.5), {}),
        "power": ((x, randn(9)), {}),
        "mirrored": ((x, 3), {}),
        "add_squares": ((randn(9, 8, requires_grad=True), randn(9)), {"dim": [9]}),
    }[name]
    assert getattr(ops, name) is getattr(torch.ops.shipped_cuda, name).default
    assert set(torch.library.opcheck(getattr(ops, name), arguments, keywords).values()) == {"SUCCESS"}


def test_scalars_and_awkward_names(ops, torch_device):
    out = torch.zeros(4, dtype=torch.float64, device=torch_device)
    ops.größen(out, True, -5, 0.1, 2**40, [1, 2, 3, 4], dim=(1,))
    assert out.tolist() == [-4, torch.tensor(0.1).half().item(), 2**40, 3]


def test_autocast_gives_a_kernel_its_own_types(ops, randn, torch_device):
    x, gain = randn(40, dtype=torch.bfloat16, requires_grad=True), randn(40)
    with pytest.raises(TypeError, match="`x` has dtype bfloat16"):
        ops.wave(x, gain, 1.0)
    with torch.autocast(torch_device, torch.bfloat16):
        y = ops.wave(x, gain, 1.0)
    assert_same_gradients(y.sum(), (torch.sin(x.float()) * gain).sum(), [x])


def test_autograd_sees_a_write_to_what_it_saved(ops, randn):
    totals = randn(3)
    loss = (randn(3, requires_grad=True) * totals).sum()
    ops.add_squares(randn(3, 8), totals, dim=(3,))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode(ops, randn):
    with torch.inference_mode():
        totals, x = randn(3) * 0, randn(3, 8)
        ops.add_squares(x, totals, dim=(3,))
        torch.testing.assert_close(totals, x.square().sum(dim=1))


def test_a_gradient_that_is_not_known_is_refused(ops, randn):
    x = randn(6, requires_grad=True)
    with pytest.raises(RuntimeError, match="mirrored was built without gradients"):
        ops.mirrored(x, 0).sum().backward()
    with pytest.raises(RuntimeError, match="power_backward writes no `shift_grad`"):
        ops.power(x, x)[0].sum().backward()
    assert not ops.power(x, x)[1].requires_grad
    with pytest.raises(RuntimeError, match="create_graph"):
        torch.autograd.grad(ops.wave(x, x, 1.0).sum(), x, create_graph=True)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        ops.wave(torch.autograd.forward_ad.make_dual(randn(6), randn(6)), randn(6), 1.0)


def test_tracing_needs_no_tilec(shipped_folder):
    program = """
import sys, torch
sys.modules["tilec"] = None
from shipped_cuda import torch_ops
x = torch.empty(7, device="meta", requires_grad=True)
assert torch_ops.mirrored(x, 1).shape == (14,)
torch_ops.wave(x, x, 1.0).sum().backward()
if torch.cuda.is_available() and sys.argv[1] != "0":
    x = torch.zeros(7, device="cuda", requires_grad=True)
    torch_ops.wave(x, x + 1, 2.0).sum().backward()
    assert x.grad.tolist() == [2] * 7
"""
    run("-c", program, gpu_count(), path=[shipped_folder.parent])


@pytest.mark.gpu
def test_a_side_stream(ops, randn):
    inputs = [randn(*shape, requires_grad=True) for shape in ((33,), (33,), (33, 8))]
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        model(ops, *inputs)  # loading code may wait for the GPU, which would hide a launch on the wrong stream
        torch.cuda._sleep(50_000_000)
        late = [tensor * 1.5 for tensor in inputs]
        assert_same_gradients(model(ops, *late), reference(*late), late)


@pytest.mark.gpu
def test_a_training_step_in_a_cuda_graph(ops, randn):
    inputs = [randn(*shape, requires_grad=True) for shape in ((33,), (33,), (33, 8))]
    graphed = torch.cuda.make_graphed_callables(lambda *tensors: model(ops, *tensors), tuple(inputs))
    for _ in range(2):
        fresh = [randn(*tensor.shape, requires_grad=True) for tensor in inputs]
        assert_same_gradients(graphed(*fresh), reference(*fresh), fresh)


@pytest.mark.gpu
def test_tensor_maps_and_workspaces_in_torch_compiles_own_graphs(ops, randn):
    def function(a, b):
        return ops.mirrored(ops.product(a, b).sum(dim=0), 1)

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        a, b = randn(64, 40, dtype=torch.float16), randn(40, 72, dtype=torch.float16)
        sums = (a.float() @ b.float()).sum(dim=0)
        torch.testing.assert_close(compiled(a, b), torch.cat([sums, sums.flip(0) + 1]), rtol=1e-3, atol=1e-2)
