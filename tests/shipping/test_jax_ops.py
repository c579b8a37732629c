"""A built package's kernels as JAX functions."""

import ctypes
import importlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from shipping import SAMPLES, call, needs, run

from tilec.runtime import gpu_count
from tilec.runtime.xla import ffi

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture
def ops(shipped):
    if gpu_count() and jax.default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    return importlib.import_module("shipped_cuda.jax_ops")


@pytest.fixture
def randn(rng):
    return lambda *shape, dtype="float32": jnp.asarray(rng.normal(size=shape), dtype)


def assert_close(ours, theirs):
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-4), ours, theirs)


def model(ops, x, gain, table):
    totals = ops.add_squares(table * x[:, None], gain * 2, dim=len(x))
    cube, _ = ops.power(ops.wave(x, totals, 0.5), jax.lax.stop_gradient(gain))
    return cube.sum()


def reference(x, gain, table):
    totals = gain * 2 + jnp.square(table * x[:, None]).sum(axis=1)
    return ((jnp.sin(x * 0.5) * totals) ** 3 + jax.lax.stop_gradient(gain)).sum()


def test_derived_and_written_gradients_match_jaxs_under_jit_and_vmap(ops, randn):
    def transformed(function):
        batched = jax.vmap(jax.checkpoint(function), in_axes=(1, None, 0))
        inside = jax.vmap(jax.value_and_grad(function, argnums=1), in_axes=(1, None, 0))
        outside = jax.value_and_grad(lambda *inputs: batched(*inputs).sum(), argnums=(0, 1, 2))
        return jax.jit(lambda *inputs: (inside(*inputs), outside(*inputs)))

    inputs = randn(33, 3), randn(33), randn(3, 33, 8)
    assert_close(transformed(lambda *inputs: model(ops, *inputs))(*inputs), transformed(reference)(*inputs))


def test_no_input_changes_even_if_it_is_passed_twice(ops):
    x = jnp.arange(3.0)
    for function in (ops.turned, jax.jit(lambda x, _: ops.turned(*[x + 0 * x] * 2))):
        assert [result.tolist() for result in function(x, x)] == [[2, 1, 0], [0, 1, 2]]
    assert x.tolist() == [0, 1, 2]
    _, pull = jax.vjp(lambda x: ops.wave(x, x, 1.0), x)
    assert_close(pull(x), (x * (jnp.sin(x) + x * jnp.cos(x)),))
    assert x.tolist() == [0, 1, 2]


def test_tensor_maps_and_workspaces_are_replayed_from_any_thread(ops, randn):
    @jax.jit
    def function(a, b):
        total = ops.product(a, b).sum(axis=0)
        for extra in range(4):  # enough for XLA to make a command buffer
            total = ops.mirrored(total, extra)[72:]
        return total

    pairs = [(randn(64, 40, dtype="float16"), randn(40, 72, dtype="float16")) for _ in range(6)]
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(function, *zip(*pairs, strict=True)))
    for (a, b), result in zip(pairs, results, strict=True):
        np.testing.assert_allclose(result, (np.float32(a) @ np.float32(b)).sum(axis=0) + 6, atol=1e-3)
    assert ops.mirrored(jnp.zeros(0), 1).shape == (0,)


def test_scalars_are_constant_or_traced(ops, randn):
    x, rates = randn(5), jnp.array([0.5, 2.0])
    slopes = jax.jit(jax.vmap(jax.grad(lambda x, rate: ops.wave(x, x * 0 + 1, rate).sum()), in_axes=(None, 0)))
    for scale in (1, 3):
        assert_close(slopes(x, rates * scale), rates[:, None] * scale * jnp.cos(x * rates[:, None] * scale))
    with jax.enable_x64():
        arguments = jnp.zeros(4), True, -5, 0.1, 2**40, [[1, 2], [3, 4]]
        for function in (ops.größen, jax.jit(ops.größen, static_argnames="dim")):
            assert function(*arguments, dim=1).tolist() == [-4, float(np.float16(0.1)), 2**40, 3]
        with pytest.raises(Exception, match="`dim` is 300, which does not fit in int8"):
            function(arguments[0], True, 300, *arguments[3:], dim=1).block_until_ready()


def test_mistakes_are_refused_while_tracing(ops):
    x = jnp.ones(4)
    mistakes = {
        r"`gain` has shape \(3,\), but must have \(4,\)": lambda: ops.wave(x, x[:3], 1.0),
        "`x` has dtype float16": lambda: ops.wave(x.astype("float16"), x, 1.0),
        "`gain` must be an array": lambda: ops.wave(x, 1.0, 1.0),
        "takes 3 argument": lambda: ops.wave(x, x),
        "needs dim=": lambda: ops.add_squares(jnp.ones((4, 8)), x),
        "jax_enable_x64": lambda: ops.größen(x, True, 1, 1.0, 1, [[1, 2], [3, 4]], dim=1),
        "built without gradients": lambda: jax.grad(lambda x: ops.mirrored(x, 0).sum())(x),
        "writes no `shift_grad`": lambda: jax.grad(lambda x: ops.power(x, x)[0].sum())(x),
        "takes no `square_grad`": lambda: jax.grad(lambda y: ops.power(y, x)[1].sum())(x),
        "a scalar parameter gets none": lambda: jax.grad(lambda rate: ops.wave(x, x, rate).sum())(1.0),
    }
    for message, mistake in mistakes.items():
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            jax.eval_shape(mistake)


def test_shards_sum_the_gradient_of_what_they_share(ops, shipped_folder):
    program = """
import jax, jax.numpy as jnp
from jax.sharding import PartitionSpec as P
from shipped_cuda import jax_ops
mesh, x = jax.make_mesh((2,), ("i",), axis_types=(jax.sharding.AxisType.Auto,)), jnp.arange(8.0)
def gradients(wave):
    loss = lambda x, gain: jax.lax.psum(wave(x, gain, 2.0).sum(), "i")
    return jnp.concat(jax.grad(jax.shard_map(loss, mesh=mesh, in_specs=(P("i"), P()), out_specs=P()), (0, 1))(x, x[:4]))
assert jnp.allclose(gradients(jax_ops.wave), gradients(lambda x, gain, rate: jnp.sin(x * rate) * gain), atol=1e-4)
"""
    run(
        "-c", program, path=[shipped_folder.parent], TILEC_DEVICE="emulator", JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES=2
    )


@needs("c++")
def test_the_structs_are_those_of_xlas_header(tmp_path):
    structs = [value for value in vars(ffi).values() if isinstance(value, type) and issubclass(value, ctypes.Structure)]
    facts = [
        f"offsetof(XLA_FFI_{struct.__name__}, {name}) == {getattr(struct, name).offset}"
        f" && sizeof(XLA_FFI_{struct.__name__}::{name}) == {getattr(struct, name).size}"
        for struct in structs
        for name, _ in struct._fields_
        if not name.startswith("_")
    ]
    facts += [
        f"XLA_FFI_API_MAJOR == {ffi.MAJOR_VERSION}",
        f"offsetof(XLA_FFI_Metadata_Extension, extension_base.type) == {ffi.Extension._type.offset}",
        f"XLA_FFI_Extension_Metadata == {ffi.METADATA_EXTENSION}",
        f"XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE == {ffi.COMMAND_BUFFER_COMPATIBLE}",
        f"XLA_FFI_Error_Code_INVALID_ARGUMENT == {ffi.INVALID_ARGUMENT}",
        f"XLA_FFI_Error_Code_INTERNAL == {ffi.INTERNAL}",
    ]
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    (tmp_path / "facts.cpp").write_text("".join(f"static_assert({fact});\n" for fact in facts))
    call("c++", "-std=c++17", "-fsyntax-only", "-fpermissive", "-include", header, tmp_path / "facts.cpp")


def test_the_network_trains_as_its_twin_does(ops, build_once, own_arch):
    built = build_once(SAMPLES / "jax" / "network_kernels.py", "--backward", "--block-dim", "64", own_arch)
    lines = run(SAMPLES / "jax" / "train.py", path=[built]).splitlines()
    ours, theirs = ([*map(float, line.split()[2:])] for line in lines if ": loss " in line)
    assert ours == pytest.approx(theirs, rel=1e-3) and ours[-1] < 0.5 * ours[0]
