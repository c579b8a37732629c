"""The inputs for the kernels in probes/. A probe takes a machine and returns an array; it knows no right answer."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
from machines import Map

from tilec.diagnostics import TilecError
from tilec.emulator import KernelFault
from tilec.runtime.device import DeviceError

REFUSED = "refused"
BOTH = ("sm_90a", "sm_80")
MATRIX_TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "i8": np.int8,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}


@dataclass(frozen=True)
class Probe:
    run: Callable
    tolerance: float = 0  # with none, only a digest of the result is recorded
    risky: bool = False  # a fault ends a GPU's context, so this needs a process of its own

    def result(self, machine):
        try:
            return self.run(machine)
        except (KernelFault, DeviceError):
            if not self.risky:
                raise
            return REFUSED

    def summary(self, result):
        if isinstance(result, str):
            return REFUSED
        return result.ravel().tolist() if self.tolerance else hashlib.sha256(result.tobytes()).hexdigest()[:16]


PROBES: dict[str, Probe] = {}


def probe(*cases, **options):
    """Register a function once for each tuple of arguments. A bare value is a tuple of one."""

    def register(function):
        for case in cases or [()]:
            arguments = case if isinstance(case, tuple) else (case,)
            name = "-".join(map(str, (function.__name__, *arguments))).replace(" ", "")
            PROBES[name] = Probe(functools.partial(function, *arguments), **options)
        return function

    return register


def source(kernel, **macros):
    text = (Path(__file__).parent / "probes" / f"{kernel}.cu").read_text()
    return "".join(f"#define {name} {value}\n" for name, value in macros.items()) + text


def run(machine, kernel, arguments, macros=None, **launch):
    machine.run(source(kernel, **macros or {}), kernel, arguments, **launch)


def noise(seed, shape, dtype=np.uint64):
    """Random bits that, unlike NumPy's, will be the same in every version."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(size), dtype).reshape(shape).copy()


def between(seed, shape, low, high):
    return (noise(seed, shape, np.uint32) % (high - low + 1)).astype(np.int64) + low


def whole_numbers(seed, size, kind):
    """`size` bytes of matrix elements whose products add exactly. tf32's have junk in the bits that don't count."""
    dtype = np.dtype(MATRIX_TYPES[kind])
    limit = 127 if kind == "i8" else 4
    values = between(seed, size // dtype.itemsize, -limit, limit).astype(np.float32).astype(dtype).view(np.uint32)
    return values | noise(seed, values.shape, np.uint32) >> 19 if kind == "tf32" else values


def awkward_reals():
    """256 doubles: the edges of every type's range, and ties of the narrow floats with their close neighbours."""
    edges = [2.0**bits + step for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, -0.5, 0, 1)]
    edges += [0, 0.5, 1.5, 2.5, 448, 464, 465, 57344, 61439, 61440, 65504, 65519, 65520, 3.4e38, 1e39, 1e-40, 1e-320]
    edges += [math.inf, math.nan, 2.0**-10, 2.0**-17, 2.0**-25, 2.0**-134]
    ties = [
        (1 + odd * 2.0**-bits) * (1 + hair)
        for bits in (3, 4, 8, 11)
        for odd in (1, 3)
        for hair in (0, 2**-40, -(2**-40))
    ]
    rest = noise("reals", 128 - len(edges + ties), np.int32) * 2.0 ** between(
        "scales", 128 - len(edges + ties), -55, 10
    )
    values = np.concatenate([edges, ties, rest])
    return np.concatenate([values, -values])


def awkward_integers():
    ties = [(2**8 + odd << shift) + hair for shift in (0, 20, 22, 50, 54) for odd in (1, 3) for hair in (-1, 0, 1)]
    edges = [2**bits + step for bits in (0, 7, 8, 15, 16, 24, 31, 32, 53, 63) for step in (-1, 0, 1)]
    rest = noise("integers", 68) >> between("shifts", 68, 0, 63).astype(np.uint64)
    values = np.concatenate([np.array(ties + edges, np.uint64), rest])
    return np.concatenate([values, -values])


@probe(*BOTH)
def casts(arch, machine):
    with np.errstate(over="ignore"):
        doubles = awkward_reals()
        singles = doubles.astype(np.float32)  # versions of ml_dtypes differ in how they round a double
        floats = [doubles.astype(np.float16), singles.astype(ml_dtypes.bfloat16), singles, doubles]
    every_byte = np.arange(256)
    rows = [every_byte % 2, every_byte, every_byte, *[awkward_integers()] * 6, every_byte, every_byte]
    rows += [values.view(f"u{values.itemsize}") for values in floats]
    out = np.zeros((15 * 14 + 1, 256), np.uint64)
    run(machine, "casts", [np.stack([row.astype(np.uint64) for row in rows]), out], arch=arch, threads=256)
    return out


@probe(*BOTH)
def exact_maths(arch, machine):
    whole = between("whole", (2, 64), -70, 70)
    whole[0, :32] = noise("wide", 32, np.int64)
    special = np.array(list(itertools.product([0.0, -0.0, 2.5, -math.inf, math.nan], repeat=2))).T
    real = np.concatenate([special, between("real", (2, 39), -200, 200) / 8], axis=1)
    out = np.zeros((8 * 13 + 6 * 24, 64), np.int64)
    run(machine, "exact_maths", [whole, np.ascontiguousarray(real), out], arch=arch, threads=64)
    return out


@probe(tolerance=1e-4)
def functions(machine):
    out = np.zeros((66, 2))
    run(machine, "functions", [np.array([0.3, 0.85]), out], threads=2)
    return out.round(7)


@probe(*BOTH)
def warps(arch, machine):
    out = np.zeros((48, 112), np.uint64)
    run(machine, "warps", [noise("warps", 112), out], arch=arch, threads=112, shared=1024)
    return out


@probe(*BOTH)
def atomics(arch, machine):
    cells = np.zeros((2, 13, 12), np.uint64)
    cells[0, :8] = noise("cells", (8, 12))
    values = between("atomics", 64, -100, 100).astype(np.int32)
    values[5] = 8
    run(machine, "atomics", [values, cells], arch=arch, threads=64, shared=cells[0].nbytes)
    return cells


@probe(*BOTH)
def copies(arch, machine):
    out = np.zeros(64 * 128, np.uint8)
    run(machine, "copies", [noise("copies", 4096, np.uint8), out], arch=arch, threads=64, shared=4104)
    return out


@probe(*BOTH)
def matrix_moves(arch, machine):
    rows = np.argsort(noise("rows", 64))[:32].astype(np.int32)
    out = np.zeros((6, 384), np.uint32)
    arguments = [noise("image", 256, np.uint32), rows, out]
    run(machine, "matrix_moves", arguments, {"STORES": int(arch == "sm_90a")}, arch=arch, shared=1024)
    return out


@probe("f16", "bf16", "tf32", "i8")
def mma(kind, machine):
    sums = between("sums", 128, -99, 99).astype(np.int32 if kind == "i8" else np.float32)
    run(machine, "mma", [whole_numbers("a", 512, kind), whole_numbers("b", 256, kind), sums], {"TYPE": kind})
    return sums + 0  # drops the sign of a zero


@probe(tolerance=1e-5)
def mma_rounding(machine):
    a, b = ((between(seed, size, 1, 2000) / 1000).astype(np.float16) for seed, size in (("a", 256), ("b", 128)))
    sums = np.ones(128, np.float32)
    run(machine, "mma", [a, b, sums], {"TYPE": "f16"})
    return sums[:16]


@probe(("f16", 256), ("f16", 8), ("bf16", 40), ("tf32", 72), ("e4m3", 24), ("e5m2", 16), ("i8", 48))
def wgmma(kind, width, machine):
    """A block for each pair of swizzles, with any start and strides that keep the operands inside the image."""
    fields = 16 * between(f"fields {kind}", (16, 2, 4), 1, 90).astype(np.uint32)
    fields[:, :, 3] = list(itertools.product((0, 32, 64, 128), repeat=2))
    out = between("sums", (16, 6, width // 2, 128), -1, 1).astype(np.int32 if kind == "i8" else np.float32)
    arguments = [whole_numbers("image", 65536, kind), fields, out]
    run(machine, "wgmma", arguments, {"TYPE": kind, "WIDTH": width}, blocks=16, threads=128, shared=65536)
    return out + 0


@probe()
def registers(machine):
    out = np.zeros(384, np.int32)
    run(machine, "registers", [out], threads=384)
    return out


# Bytes an element, shape, box, swizzle, where the box starts in the tensor, and where in shared memory.
BOXES = [
    (4, (100,), (32,), 0, (80,), 0),
    (2, (20, 100), (16, 64), 128, (8, 64), 1024),
    (2, (20, 17), (8, 32), 64, (0, 0), 512),
    (1, (20, 70), (24, 32), 32, (3, 48), 256),
    (2, (20, 100), (16, 64), 128, (0, 8), 384),
    (8, (9, 7), (5, 6), 0, (6, 2), 128),
    (4, (3, 9, 40), (2, 8, 32), 128, (2, 4, 16), 0),
    (2, (3, 4, 5, 24), (2, 3, 2, 16), 32, (1, 2, 4, 16), 0),
    (1, (2, 3, 2, 5, 90), (2, 2, 2, 3, 64), 64, (0, 2, 1, 3, 32), 0),
    (2, (20, 100), (8, 16), 0, (40, 0), 0),
]
RISKY_BOXES = [
    (2, (20, 100), (16, 64), 128, (-3, -8), 0),
    (2, (20, 100), (16, 64), 0, (-3, 0), 0),
    (2, (20, 100), (16, 64), 0, (0, 3), 0),
    (2, (20, 100), (16, 64), 0, (0, 0), 64),
    (2, (20, 100), (16, 32), 128, (0, 0), 0),
    (2, (20, 100), (16, 24), 64, (0, 0), 0),
]


@probe(*((way, *box) for way in ("load", "store") for box in BOXES))
@probe(*((way, *box) for way in ("load", "store") for box in RISKY_BOXES), risky=True)
def tma(way, itemsize, shape, box, swizzle, at, offset, machine):
    tensor = noise("tensor", (*shape[:-1], 128), f"u{itemsize}")
    image = noise("image", 16384, np.uint8)
    size = math.prod(box) * itemsize if way == "load" else 0
    coordinates = np.array(at[::-1], np.int32)
    run(machine, "tma", [Map(tensor, shape, box, swizzle), image, coordinates, len(shape), offset, size], shared=16392)
    return np.concatenate([image, tensor.view(np.uint8).ravel()])


@probe(("float16",), ("bfloat16",), ("float32",))
def pairs(dtype, machine):
    """The sums are inexact, and their last rows and columns lie outside the tensor."""
    width = 128 // np.dtype(dtype).itemsize
    terms, sums = ((between(name, (64, width), -999, 999) / 7).astype(dtype) for name in ("terms", "sums"))
    maps = [Map(terms, (30, width), (8, width), 128), Map(sums, (61, width - 8), (8, width), 128, dtype)]
    run(machine, "pairs", maps, blocks=4, shared=2064)
    return sums.astype(np.float32)


@probe((2, 4), (3, 2), (8, 1))
def clusters(blocks, words, machine):
    values = between("values", (2 * blocks, 32, words), 0, 999).astype(np.uint32)
    text = source("clusters", WORDS=words).replace("BLOCKS", str(blocks))  # the emulator reads a cluster's size as text
    machine.run(text, "clusters", [values], blocks=2 * blocks, threads=64, shared=256 * blocks * words + 16)
    return values


@probe()
def tensor_map_limits(machine):
    """Which changes to a valid tensor map are accepted."""
    valid = {"address": 1 << 20, "itemsize": 2, "shape": (9, 99), "strides": (256, 2), "box": (8, 64), "swizzle": 128}
    changes = [{}, {"address": 16 + (1 << 20)}, {"address": 8 + (1 << 20)}, {"swizzle": 64}]
    changes += [{"shape": (rows, 99)} for rows in (0, 1, 2**32, 2**32 + 1)]
    changes += [{"strides": (stride, 2)} for stride in (0, 16, 200, 2**40 - 16, 2**40)]
    changes += [
        {"box": box, "swizzle": 0} for box in ((0, 8), (256, 8), (257, 8), (8, 4), (8, 256), (8, 264), (256, 256))
    ]
    changes += [{"box": (256, 256), "swizzle": 0, "itemsize": size, "strides": (4096, size)} for size in (4, 8)]
    accepted = []
    for change in changes:
        try:
            accepted.append(bool(machine.encode_tensor_map(**valid | change)))
        except (TilecError, DeviceError):
            accepted.append(False)
    return np.array(accepted)


@probe(("trap", 0), ("load_vector", 8), ("empty_cp_async", 2), ("cp_async", 8), ("ldmatrix", 8), risky=True)
def borderline(step, skew, machine):
    steps = ["trap", "load_vector", "empty_cp_async", "cp_async", "ldmatrix"]
    run(machine, "borderline", [np.zeros(1024, np.uint8), steps.index(step), skew], shared=1024)
    return np.zeros(1)
