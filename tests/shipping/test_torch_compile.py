"""Plain launches inside torch.compile, and the private names of torch's that tilec relies on."""

import ast
import functools
import importlib
import re
from pathlib import Path

import pytest
from shipping import ROOT

import tilec.tilelang as tilelang
import tilec.tilelang.language as T
import tilec.warp as wp

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("error:Dynamo")  # as it does if it follows a launch into the runtime


@pytest.fixture
def compiled(torch_device):
    torch.compiler.reset()
    return functools.partial(torch.compile, backend="inductor" if torch_device == "cuda" else "aot_eager")


@tilelang.jit(out_idx=[2, 1])
def multiples(factor):
    Vector = T.Tensor((T.dynamic("n"),), "float32")

    @T.prim_func
    def main(x: Vector, once: Vector, twice: Vector):
        with T.Kernel(x.shape[0], threads=1) as i:
            once[i] = x[i] * factor
            twice[i] = x[i] * factor * 2

    return main


@wp.kernel
def negate(x: wp.array[float]):
    x[wp.tid()] = -x[wp.tid()]


def test_a_loaders_call_is_one_node_and_records_no_gradient(shipped, compiled, torch_device):
    def function(x, table):
        totals = x.detach() * 2
        shipped.add_squares(table, totals, dim=len(x))
        return shipped.wave(x, totals, 0.5) * x

    whole = compiled(function, fullgraph=True, dynamic=True)
    for size in (5, 33):
        x, table = torch.randn(size, device=torch_device, requires_grad=True), torch.ones(size, 8, device=torch_device)
        results = whole(x, table), function(x, table)
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*(torch.autograd.grad(result.sum(), x) for result in results))


def test_a_jit_kernel_is_one_node_even_at_its_first_call(compiled, torch_device):
    whole = compiled(lambda kernel, x: torch.cat(kernel(x + 1)), fullgraph=True)
    for factor in (3, 5):
        assert whole(multiples(factor), torch.ones(1, device=torch_device)).tolist() == [4 * factor, 2 * factor]


@pytest.mark.parametrize("case", ["in place", "factory", "launch", "from_torch"])
def test_any_other_launch_breaks_the_graph_and_names_torch_ops(shipped, compiled, torch_device, case):
    launch, expected = {
        "in place": (lambda x: shipped.turned(x, x), 2),
        "factory": (lambda x: (lambda y: x.copy_(y))(multiples(3)(x)[1]), 6),
        "launch": (lambda x: wp.launch(negate, dim=1, inputs=[x]), -2),
        "from_torch": (lambda x: wp.launch(negate, dim=1, inputs=[wp.from_torch(x)]), -2),
    }[case]

    def function(x):
        x = x + 1
        launch(x)
        return x * 1

    x = torch.ones(1, device=torch_device)
    with pytest.raises(Exception, match="needs_torch_ops"):
        compiled(function, fullgraph=True)(x)
    assert compiled(function)(x).item() == expected


def test_a_loaders_backward_runs_outside_the_graph(shipped, compiled, torch_device):
    def function(x):
        gradient = x * 0
        shipped.wave.backward(x * 0, x, 2.0, grads={"x": gradient, "y": x * 3})
        return gradient + 1

    assert compiled(function)(torch.ones(1, device=torch_device)).item() == 7


def private_names():
    """Those that are reached through a module. Other tests show `_op` and `_schema` at work."""
    roots = {"module()": "torch", "forward_ad": "torch.autograd.forward_ad", "profiler": "torch.autograd.profiler"}
    for path in (ROOT / "tilec").rglob("*.py"):
        if "torch" not in (text := path.read_text()):
            continue
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Attribute):
                root, _, rest = ast.unparse(node).partition(".")
                yield f"{roots.get(root, root) if 'runtime' in path.parts else root}.{rest}"


def test_every_private_name_is_still_there():
    names = {name for name in private_names() if re.fullmatch(r"torch[\w.]*\._[^_][\w.]*", name)}
    assert {"torch._C._increment_version", "torch.autograd.forward_ad._current_level"} < names
    importlib.import_module("torch._subclasses.functional_tensor")
    for name in names:
        if name.startswith("torch._C._cuda_") and not torch.backends.cuda.is_built():
            assert f"def {name.rpartition('.')[2]}(" in Path(torch.__path__[0], "_C", "__init__.pyi").read_text()
        else:
            functools.reduce(getattr, name.split(".")[1:], torch)
