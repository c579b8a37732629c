"""Compile a kernel, run it, and compare what it leaves in memory with its NumPy meaning.

    def kernel(x: T.Tensor((5,), "float32"), y: T.Tensor((5,), "float32")): ...

    check(kernel, {"x": Array((5,)), "y": Array((5,), layout="strided")}, arch="sm_80")

On the emulator it runs under the sanitizer, once with the threads in each order.
"""

import contextlib
import contextvars
import functools
import os
from dataclasses import dataclass, fields, replace
from unittest import mock

import hints
import meaning
import ml_dtypes  # noqa: F401  (lets NumPy know bfloat16 and the 8-bit floats by name)
import numpy as np
import tilings
from cells import Cells

import tilec.emulator
import tilec.tilelang.language as T
import tilec.warp as wp
from tilec import runtime
from tilec.autodiff import differentiate
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel
from tilec.canonicalize import masks, specialise
from tilec.diagnostics import CompileError
from tilec.passes.grid import uneven_tiles
from tilec.passes.sync.allocation import SharedMemoryError
from tilec.targets import generations
from tilec.tiling import stages
from tilec.tiling.rewrites import clusters, stream
from tilec.toolchain.nvrtc import compile_cuda

STEP = 2.0**-600  # of the imaginary part: f(x + i h) is f(x) + i h f'(x), to the last bit, as h squared is zero
INFINITE = 1e-4  # the share of inexact floats
LAYOUTS = ("dense", "offset", "padded", "transposed", "strided", "reversed")
NIBBLES = ("int4", "float4_e2m1fn")  # their arrays are dense or padded, and have rows of even length
MULTIPROCESSORS, SLOWER = 3, 1 << 20  # with fewer, a wave is one row of tiles, and none are grouped
SHORT_ROW = 16  # elements, from which a row counts as long
SETTINGS = ("TILEC_ARCH", "TILEC_SANITIZE", "TILEC_THREAD_ORDER", "TILEC_TILING")

_with_nvrtc = contextvars.ContextVar("with_nvrtc", default=False)
_most_derived = contextvars.ContextVar("most_derived", default=JitKernel.most_derived)
_load = tilec.emulator.load


@dataclass(frozen=True)
class Array:
    """An argument, filled with whole numbers. An argument that is a string is the array of that name once more.

    Floats beyond the extents that are `used` are NaN. With `shuffled`, the numbers are those from 0, in any order.
    """

    shape: tuple
    dtype: str = "float32"
    layout: str = "dense"
    low: int = -2
    high: int = 2
    used: tuple = ()
    shuffled: bool = False
    gap: int = 16  # between padded rows

    def __repr__(self):
        given = [f"{f.name}={getattr(self, f.name)!r}" for f in fields(self)[1:] if getattr(self, f.name) != f.default]
        return f"Array({', '.join([str(self.shape), *given])})"

    def within(self, storage):
        """The view of a flat array that this layout describes."""
        *rows, columns = self.shape
        size = int(np.prod(self.shape))
        match self.layout:
            case "offset":
                return storage[1 : size + 1].reshape(self.shape)
            case "padded":
                return storage[: size // columns * (columns + self.gap)].reshape(*rows, -1)[..., :columns]
            case "transposed":
                return storage[:size].reshape(self.shape[::-1]).T
            case "strided":
                return storage[: 2 * size : 2].reshape(self.shape)
            case "reversed":
                return storage[:size].reshape(self.shape)[::-1]
        return storage[:size].reshape(self.shape)

    def in_bytes(self):
        return replace(self, shape=(*self.shape[:-1], self.shape[-1] // 2), dtype="uint8", gap=self.gap // 2)

    def storage(self, rng):
        size = int(np.prod(self.shape))
        spare = {"padded": size // self.shape[-1] * self.gap, "strided": size}.get(self.layout, 0)
        storage = rng.integers(self.low, self.high + 1, size + spare + 16).astype(np.float64)
        if self.shuffled:
            self.within(storage)[...] = rng.permutation(size).reshape(self.shape)
        for axis, extent in enumerate(self.used):
            np.moveaxis(self.within(storage), axis, 0)[extent:] = np.nan
        return storage


def settings():
    return {name: os.environ[name] for name in SETTINGS if name in os.environ}


def restore(saved):
    for name in SETTINGS:
        os.environ.pop(name, None)
    os.environ.update(saved)


def _load_and_compile(source, symbol, arch, **options):
    if _with_nvrtc.get():
        compile_cuda(source, symbol, arch)
    return _load(source, symbol, arch, **options)


def _miniature(card):
    """A few of its multiprocessors, slowed down until the fixed costs of a launch no longer count."""
    share = MULTIPROCESSORS / card.multiprocessors
    rates = {name: getattr(card, name) * share / SLOWER for name in ("dram_rate", "tensor_rate", "fma_rate")}
    rates |= {"port_rate": card.port_rate / SLOWER, "dram_latency": card.dram_latency * SLOWER}
    return replace(
        card,
        multiprocessors=MULTIPROCESSORS,
        clustered_multiprocessors=MULTIPROCESSORS,
        l2_bytes=int(card.l2_bytes * share),
        **rates,
    )


_MINIATURES = {card.name: _miniature(card) for card in (generations.AMPERE, generations.HOPPER)}


@contextlib.contextmanager
def rigged():
    """The cards are scaled down, so that small grids are rasterised and multicast.

    So is what no card decides: stages, tails the cost of a test and the length of a long row.
    """
    with (
        mock.patch.dict(os.environ, TILEC_WARM="0"),
        mock.patch.multiple(generations, _GENERATIONS=_MINIATURES, AMPERE=_MINIATURES["sm_80"]),
        mock.patch.object(stages, "MOST_STAGES", 3),
        mock.patch.object(uneven_tiles, "tail_tiles", return_value=2),
        mock.patch.object(masks, "TEST_COST", 0),
        mock.patch.object(clusters, "SHORTEST_PIECE", SHORT_ROW),
        mock.patch.object(stream, "SHORTEST_CHUNK", SHORT_ROW),
        mock.patch.object(specialise, "SHORTEST_PEELED", 2 * SHORT_ROW),
        mock.patch.object(tilec.emulator, "load", _load_and_compile),
        mock.patch.object(JitKernel, "most_derived", property(lambda _: _most_derived.get())),
        hints.deletable(),
        tilings.forcible(),
    ):
        yield


def checker(compare):
    """Gives a check the options that all have.

    With `nvrtc`, the emulator's sources must also compile for the GPU. Unless `hinted`, every hint is deleted.
    With `built`, odd arguments take a build's variants (in place, or the fallback), and the JIT derives none for them.
    `tiling` is the seed of a random one.
    """

    @functools.wraps(compare)
    def with_options(
        *arguments, arch="sm_90a", nvrtc=False, hinted=True, built=False, tiling=None, may_refuse=False, **options
    ):
        outer, nvrtc_token, hints_token = settings(), _with_nvrtc.set(nvrtc), hints.kept.set(hinted)
        derived_token = _most_derived.set(0 if built else _most_derived.get())
        tilings.seed.set(tiling)
        tilings.reached.set(reached := set())
        os.environ.update(TILEC_ARCH=arch, TILEC_SANITIZE="1", TILEC_TILING="auto")
        try:
            with rigged():
                compared = compare(*arguments, **options)
            compared += "".join(f", {name}" for name in sorted(reached))
            return compared + ", with no hints" * (not hinted) + ", and NVRTC compiles it" * nvrtc
        except CompileError as error:
            if not (may_refuse and error.location) or isinstance(error, SharedMemoryError):
                raise
            return f"refused: {error.message}"
        finally:
            _with_nvrtc.reset(nvrtc_token)
            _most_derived.reset(derived_token)
            hints.kept.reset(hints_token)
            restore(outer)

    return with_options


@checker
def check(kernel, arguments, dim=None, threads=None, gradients=(), launch="tiled", ordered=False):
    """A Warp kernel takes `dim` and `threads`, and the names of the arrays whose `gradients` are to be checked.

    With `ordered`, that is the tiling, and the kernel must also give the written one's bits. Returns what was compared.
    """
    if ordered:
        os.environ["TILEC_TILING"] = "ordered"
    rng = np.random.default_rng(0)
    before = {name: array.storage(rng) for name, array in arguments.items() if isinstance(array, Array)}
    expected = functools.partial(_expected, meaning.Kernel(kernel, dim, threads, launch), arguments)
    after = expected(before)
    options = ExportOptions(block_dim=threads, rank=len(dim), launch=launch) if dim else ExportOptions()
    program = next(iter((wp.kernel if dim else T.prim_func)(kernel).__tilec_programs__(options)))
    forward = JitKernel(program)
    for _ in orders():
        memory = _Memory(arguments, before)
        forward(*memory.arguments.values(), dim=dim)
        for name, array in memory.storages.items():
            if not np.array_equal(found := _values_in(array, arguments[name].dtype), after[name]):
                np.testing.assert_array_equal(found, after[name], f"values of {name}")
    if ordered:
        _check_bits(forward, arguments, before, dim, rng)
        return "values and bits"
    if not gradients:
        return "values"
    try:
        backward = JitKernel(differentiate(program))
        backward.load()
    except CompileError:
        return "values (gradient refused)"
    _check_gradients(expected, backward, arguments, before, memory, dim, gradients, rng)
    return "values and gradients"


def _check_bits(forward, arguments, before, dim, rng):
    """On floats that round, and a few infinities."""
    inexact = dict(before)
    for name, values in before.items():
        if "float" in arguments[name].dtype:
            inexact[name] = np.where(rng.random(len(values)) < INFINITE, np.inf, values + rng.normal(size=len(values)))
    results = []
    for mode, compiled in (("ordered", forward), ("written", JitKernel(forward.program))):
        os.environ["TILEC_TILING"], memory = mode, _Memory(arguments, inexact)
        compiled(*memory.arguments.values(), dim=dim)
        results.append({name: array.numpy().astype(np.float64) for name, array in memory.storages.items()})
    for name in before:
        np.testing.assert_array_equal(results[0][name], results[1][name], f"bits of {name}")


def _check_gradients(expected, backward, arguments, before, memory, dim, inputs, rng):
    """Along a random direction of each input, the slope of a weighted sum of the other arrays must be the meaning's."""
    floats = {name: arguments[name] for name in before if "float" in arguments[name].dtype}
    weights = {name: rng.integers(-2, 3, len(before[name])) * float(name not in inputs) for name in floats}
    directions, slopes = {name: rng.uniform(-1, 1, len(before[name])) for name in inputs}, {}
    for name, direction in directions.items():
        start = {other: values + 1j * STEP * (direction if other == name else 0) for other, values in before.items()}
        moved = expected(start)
        slopes[name] = sum(weights[other] @ moved[other].imag for other in floats) / STEP
    for _ in orders():
        gradients = _Memory(floats, weights)
        backward.backward(*memory.arguments.values(), dim=dim, grads=gradients.arguments)
        for name, direction in directions.items():
            terms = gradients.storages[name].numpy() * direction
            np.testing.assert_allclose(
                terms.sum(), slopes[name], 0, 1e-6 * (1 + np.linalg.norm(terms)), err_msg=f"gradient of {name}"
            )


def orders():
    for order in ("forward", "reverse") if runtime.get_device().is_emulator else ("any",):
        os.environ["TILEC_THREAD_ORDER"] = order
        yield


def _expected(kernel, arguments, before):
    after, values = {name: storage.copy() for name, storage in before.items()}, {}
    for name, argument in arguments.items():
        if isinstance(argument, Array):
            values[name] = Cells(argument.within(after[name]), argument.dtype, guarded=not kernel.dim)
        else:
            values[name] = values[argument] if isinstance(argument, str) else argument
    with np.errstate(all="ignore"):
        kernel.run(values, np.result_type(*after.values()))
    return after


def _values_in(array, dtype):
    held = array.numpy()
    return (np.stack([held & 15, held >> 4], 1).ravel().view(dtype) if dtype in NIBBLES else held).astype(np.float64)


class _Memory:
    """The arguments on the device, and the flat arrays that they are views of."""

    def __init__(self, arguments, contents):
        device, self.storages, self.arguments = runtime.get_device(), {}, {}
        for name, argument in arguments.items():
            if not isinstance(argument, Array):
                self.arguments[name] = self.arguments[argument] if isinstance(argument, str) else argument
                continue
            flat = contents[name].astype(argument.dtype)
            if argument.dtype in NIBBLES:
                codes = flat.view(np.uint8) & 15
                argument, flat = argument.in_bytes(), codes[0::2] | codes[1::2] << 4
            view, whole = argument.within(flat), runtime.Array.from_numpy(device, flat)
            address, strides = whole.address + view.ctypes.data - flat.ctypes.data, np.array(view.strides)
            self.storages[name] = whole
            self.arguments[name] = runtime.Array(
                device, address, argument.dtype, view.shape, tuple((strides // flat.itemsize).tolist()), owner=whole
            )
