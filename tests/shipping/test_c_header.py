"""The C header must ask of the driver just what the Python loader does. Both are given a mock one."""

import ctypes
import importlib
import json
import shutil
import sys
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from mock_driver import MockDriver, compile_with_driver
from shipping import SAMPLES, STRICT, call, needs

from tilec.runtime.arrays.views import Layout, dense_strides
from tilec.runtime.manifest.overlap import Region, overlapping_pairs
from tilec.runtime.torch_library.signatures import ascii_name

pytestmark = needs("gcc")
STREAM, INVALID_VALUE, INVALID_CONTEXT, NO_BINARY, OUT_OF_RESOURCES = 0x7000_0000_0010, 1, 201, 209, 701
OUT_OF_MEMORY = 2
FUNCTIONS = ["product", "wave", "wave_backward", "mirrored", "turned", "add_squares", "add_squares_backward", "größen"]
APART = """
static int apart(int64_t (*rows)[7], int count) { /* address, shape, strides, group, whether written */
  tc2_call call = tc2_begin(NULL);
  tc2_array views[count];
  tc2_region regions[count];
  for (int i = 0; i < count; ++i) {
    views[i] = tc2_view(&call, (void*)rows[i][0], 4, 2, rows[i] + 1, rows[i] + 3);
    regions[i] = (tc2_region){views + i, "", rows[i][5], rows[i][6]};
  }
  return tc2_apart(&call, regions, count);
}
"""


class Fake(NamedTuple):
    """An array that has no memory behind it."""

    address: int
    shape: tuple
    strides: tuple | None = None
    dtype: str = "float32"

    @property
    def __cuda_array_interface__(self):
        dtype = np.dtype(self.dtype)
        strides = self.strides and tuple(stride * dtype.itemsize for stride in self.strides)
        return dict(data=(self.address, False), shape=self.shape, strides=strides, typestr=dtype.str, version=3)


def at(slot, *shape, offset=0, **more):
    return Fake(((slot + 1) << 36) + offset, shape, **more)


def column(index):
    """Of five rows of nine floats."""
    return at(0, 5, offset=4 * index, strides=(9,))


def half(slot, *shape, **more):
    return at(slot, *shape, dtype="float16", **more)


def c_struct(*fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": [(f"f{i}", kind) for i, kind in enumerate(fields)]})


def c_value(param, value):
    if param["kind"] == "array":
        sizes = ctypes.c_int64 * len(param["shape"])
        parts = (value.address, value.shape, value.strides or dense_strides(value.shape)) if value else ()
        return c_struct(ctypes.c_void_p, sizes, sizes)(*parts)
    number = np.ctypeslib.as_ctypes_type(np.dtype(param["dtype"].replace("float16", "float64")))
    return (number * len(param["symbols"]))(*np.ravel(value)) if param["shape"] else number(value)


@pytest.fixture(scope="module")
def library_file(shipped_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("c")
    addresses = {f"address_of_{ascii_name(name)}": f"shipped_cuda_{ascii_name(name)}" for name in FUNCTIONS}
    addresses |= {"address_of_last_error": "tilec_last_error", "address_of_float_bits": "tc2_float_bits"}
    addresses |= {"address_of_apart": "apart"}
    lines = [f"void (*{name})(void) = (void (*)(void)){function};\n" for name, function in addresses.items()]
    (folder / "exports.c").write_text('#include "shipped_cuda.h"\n' + APART + "".join(lines))
    flags = [f"-I{shipped_folder}", "-fsanitize=undefined", "-fsanitize-undefined-trap-on-error"]
    compile_with_driver(folder / "shipped.so", folder / "exports.c", flags=flags)
    return folder / "shipped.so"


class Machine:
    """The header and the loader, both fresh, on one mock GPU."""

    def __init__(self, library, runtime, folder, **gpu):
        self.library, self.driver, self.package = library, MockDriver(library, folder, **gpu), runtime.Package(folder)

    def function(self, name, result=ctypes.c_int):
        function = ctypes.CDLL(None)._FuncPtr(ctypes.c_void_p.in_dll(self.library, f"address_of_{name}").value)
        function.restype = result
        return function

    def from_c(self, name, *arguments, dim=None, grads=None):
        params = next(kernel["params"] for kernel in self.package.manifest["kernels"] if kernel["name"] == name)
        given = [param for param in params if grads is None or not param.get("output")]
        values = [c_value(param, argument) for param, argument in zip(given, arguments, strict=True)]
        if grads is not None:
            values += [c_value(param, grads.get(param["name"])) for param in params if param["kind"] == "array"]
        if dim is not None:
            values.append(c_struct(ctypes.c_int, ctypes.c_int64 * 4)(len(dim), dim))
        self.driver.events = []
        return self.function(ascii_name(name) + "_backward" * (grads is not None))(*values, ctypes.c_void_p(STREAM))

    def from_python(self, name, *arguments, dim=None, grads=None):
        """Its outputs are made arguments, as they are in C."""
        entry = next(kernel for kernel in self.package.manifest["kernels"] if kernel["name"] == name)
        params = entry["params"]
        if grads is None:
            entry["params"] = [{**param, "output": False} for param in params]
        kernel = self.package.kernel(name)
        entry["params"], self.driver.events = params, []
        if grads is None:
            kernel(*arguments, dim=dim, stream=STREAM)
        else:
            kernel.backward(*arguments, grads=grads, dim=dim, stream=STREAM)

    def last_error(self):
        return self.function("last_error", ctypes.c_char_p)().decode()


@pytest.fixture
def machine(library_file, shipped_folder, tmp_path, monkeypatch):
    def make(**gpu):
        library = ctypes.CDLL(shutil.copy(library_file, tmp_path))
        alias = f"runtime_{tmp_path.name}"
        shutil.copytree(shipped_folder / "_runtime", tmp_path / alias)
        monkeypatch.syspath_prepend(tmp_path)
        monkeypatch.setenv("TILEC_DEVICE", "cuda")
        monkeypatch.setenv("TILEC_DRIVER", "libcuda")
        runtime = importlib.import_module(alias)
        runtime.cuda.libcuda.library, runtime.pytorch.module = lambda: library, lambda: None
        return Machine(library, runtime, shipped_folder, **gpu)

    return make


DEEP = ("product", [half(0, 64, 8192), half(1, 8192, 128), at(2, 64, 128)], {})
CALLS = [
    ("product", [half(0, 100, 40), half(1, 40, 72), at(2, 100, 72)], {}),
    ("product", [half(0, 9000, 512), half(1, 512, 8192), at(2, 9000, 8192)], {}),
    DEEP,
    ("product", [half(0, 1, 40, strides=(7, 1)), half(1, 40, 72), at(2, 1, 72)], {}),
    ("product", [half(0, 100, 40, offset=2), half(1, 40, 72), at(2, 100, 72)], {}),
    ("product", [half(0, 100, 41, strides=(1, 100)), half(1, 41, 3, strides=(-3, 1)), at(2, 100, 3)], {}),
    ("product", [half(0, 9, 0), half(1, 0, 8), at(2, 9, 8)], {}),
    ("wave", [at(0, 1000), at(1, 1000), 0.3, at(2, 1000)], {}),
    ("wave", [at(0, 1000), at(1, 1000), -1e30, at(0, 1000, offset=3984)], {}),
    ("wave", [at(0, 1000), at(1, 1000), 0.3, at(0, 1000, offset=4000)], {}),
    ("wave", [at(0, 2**30, strides=(3,)), at(1, 2**30, strides=(0,)), 0.3, at(2, 2**30)], {}),
    ("wave", [at(0, 64), at(1, 64), 0.3], {"grads": {"x": at(2, 64), "gain": at(3, 64), "y": at(4, 64)}}),
    ("wave", [at(0, 64), at(1, 64), 0.3], {"grads": {"gain": at(3, 64, strides=(2,)), "y": at(4, 64)}}),
    ("mirrored", [at(0, 77), -4, at(1, 154)], {}),
    ("turned", [at(0, 77), at(1, 77)], {}),
    ("add_squares", [at(0, 5, 8), at(1, 5)], {"dim": (5,)}),
    ("add_squares", [at(0, 5, 8), at(1, 5)], {"dim": (5,), "grads": {"x": at(2, 5, 8), "totals": at(3, 5)}}),
    ("add_squares", [at(0, 5, 8, strides=(9, 1)), column(8)], {"dim": (5,), "grads": {"x": at(2, 5, 8)}}),
    ("größen", [at(0, 4, dtype="float64"), True, -128, 0.1, 2**64 - 1, [[1, 2], [3, 4]]], {"dim": (1,)}),
]


@pytest.mark.parametrize(
    ("capability", "suffix"), [((9, 0), "sm_90a.cubin"), ((8, 6), "sm_80.cubin"), ((12, 0), "sm_80.ptx")]
)
def test_c_launches_what_python_does(machine, capability, suffix):
    mock, files = machine(capability=capability), set()
    for name, arguments, keywords in CALLS:
        mock.from_python(name, *arguments, **keywords)
        expected = mock.driver.events
        assert mock.from_c(name, *arguments, **keywords) == 0, mock.last_error()
        assert mock.driver.events == expected != []
        files |= {event[1] for event in expected if event[0] == "launch"}
    products = [file.split(".") for file in files if file.startswith("product")]
    assert len(products) >= 3 and {f"{parts[1]}.{parts[-1]}" for parts in products} == {suffix}


@pytest.mark.parametrize("loader", ["from_python", "from_c"])
def test_only_kernels_that_wait_get_a_dependent_launch(machine, loader):
    mock = machine()
    for name, arguments, keywords in CALLS:
        getattr(mock, loader)(name, *arguments, **keywords)
    waiting = {launch["files"]["cubin"] for launch in mock.driver.launches if launch["starts_early"]}
    assert set() < set(mock.driver.dependent_launches) <= waiting
    assert any(launch.get("cooperative") for launch in mock.driver.launches)


def test_c_does_without_a_workspace_that_there_is_no_room_for(machine):
    mock, (name, arguments, _) = machine(capability=(8, 0)), DEEP
    assert mock.from_c(name, *arguments) == 0
    assert [event[0] for event in mock.driver.events] == ["allocate", "launch", "launch", "free"]
    mock.driver.is_full = True
    assert mock.from_c(name, *arguments) == 0
    assert [event[0] for event in mock.driver.events] == ["launch"]
    assert mock.from_c("mirrored", at(0, 77), -4, at(1, 154)) == OUT_OF_MEMORY


def test_c_finds_overlap_where_python_does(machine, rng):
    mock, answers = machine(), []
    for count in rng.integers(2, 10, 400).tolist():
        columns = [4 * rng.integers(100, 100 + 12 * count**2, count), *rng.integers(0, 5, (2, count))]
        columns += [rng.choice([8, -8, 16], count), rng.choice([1, 2], count)]
        rows = np.stack([*columns, rng.integers(0, count, count), rng.integers(0, 2, count)], axis=1)
        regions = [
            Region.of(str(index), Layout("float32", row[1:3], row[3:5], 0).normalised().footprint(), *row[5:])
            for index, row in enumerate(rows.tolist())
        ]
        answers.append(not any(overlapping_pairs(regions, rows[:, 0].tolist())))
        assert mock.function("apart")(ctypes.c_void_p(rows.ctypes.data), count) == answers[-1], rows
    assert 40 < sum(answers) < 360


def test_an_empty_grid_is_skipped(machine):
    mock = machine()
    assert mock.from_c("wave", Fake(0, (0,)), Fake(0, (0,)), 1.0, Fake(0, (0,))) == 0
    assert mock.driver.events == []


REFUSED = [
    ("wave", [at(0, 10), at(1, 11), 1.0, at(2, 10)], {}, "`gain`"),
    ("wave", [at(0, 10, offset=2), at(1, 10), 1.0, at(2, 10)], {}, "`x`"),
    ("wave", [at(0, 10), at(1, 10), 1.0, at(2, 10, strides=(0,))], {}, "`y` repeats"),
    ("wave", [at(0, 2**31), at(1, 2**31), 1.0, at(2, 2**31)], {}, "does not fit in int32"),
    ("wave", [at(0, 64), at(1, 64), 0.3], {"grads": {"x": at(2, 63), "y": at(4, 64)}}, "gradient of `x`"),
    ("mirrored", [at(0, 77), 0, at(1, 153)], {}, "`y`"),
    ("add_squares", [at(0, 5, 8), at(1, 5)], {"dim": (5, 1, 1)}, "length"),
    ("add_squares", [at(0, 5, 8), at(1, 5)], {"dim": (-5,)}, "negative"),
    ("add_squares", [at(0, 5, 8), at(1, 5)], {"dim": (2**31,)}, "grid"),
    ("add_squares", [at(0, 5, 8), at(0, 5, offset=16)], {"dim": (5,), "grads": {"x": at(2, 5, 8)}}, "overwrote"),
    ("add_squares", [at(0, 5, 8, strides=(9, 1)), column(7)], {"dim": (5,), "grads": {"x": at(2, 5, 8)}}, "overwrote"),
]


def test_c_refuses_what_python_does_in_the_same_words(machine):
    mock = machine()
    for name, arguments, keywords, reason in REFUSED:
        with pytest.raises(ValueError, match=reason) as refusal:
            mock.from_python(name, *arguments, **keywords)
        assert mock.from_c(name, *arguments, **keywords) == INVALID_VALUE
        assert reason in mock.last_error() and mock.driver.events == []
        assert reason == "length" or mock.last_error() == str(refusal.value)
    assert mock.from_c("wave", Fake(0, (3,)), at(1, 3), 1.0, at(2, 3)) == INVALID_VALUE
    mock.driver.has_context = False
    assert mock.from_c("wave", at(0, 3), at(1, 3), 1.0, at(2, 3)) == INVALID_CONTEXT


@pytest.mark.parametrize(
    ("gpu", "status", "hint"),
    [
        ({"capability": (7, 5)}, NO_BINARY, "--arch"),
        ({"shared_bytes": 100}, OUT_OF_RESOURCES, "--arch"),
        ({"version": 12080}, NO_BINARY, "--cuda 12"),
    ],
)
def test_a_package_that_does_not_fit_says_how_to_build_it(machine, shipped_folder, gpu, status, hint):
    if "version" in gpu and json.loads((shipped_folder / "manifest.json").read_text())["cuda"] == 12:
        pytest.skip("the package was built for CUDA 12")
    mock, (name, arguments, _) = machine(**gpu), CALLS[0]
    with pytest.raises(RuntimeError, match=hint):
        mock.from_python(name, *arguments)
    assert mock.from_c(name, *arguments) == status and hint in mock.last_error()


@pytest.mark.parametrize(
    ("dtype", "form"),
    [("float16", (5, 10, 1)), ("bfloat16", (8, 7, 1)), ("float8_e5m2", (5, 2, 1)), ("float8_e4m3fn", (4, 3, 0))],
)
def test_narrow_floats_are_rounded_as_numpy_rounds_them(machine, rng, dtype, form):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    bits = np.dtype(f"u{dtype.itemsize}")
    with np.errstate(all="ignore"):
        exact = np.unique(rng.integers(0, 2 ** (8 * bits.itemsize), 600).astype(bits)).view(dtype).astype(np.float32)
        values = np.concatenate([exact, *(exact * np.float32(1 + 2.0 ** -(form[1] + extra)) for extra in (1, 2))])
        values = np.append(values[~np.isnan(values)], np.float32([0, -0.0, np.inf, 1e-44, 3.4e38]))
        expected = values.astype(dtype).view(bits).tolist()
    float_bits = machine().function("float_bits", ctypes.c_uint16)
    assert [float_bits(ctypes.c_double(value), *form) for value in values] == expected


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99"], ["g++", "-x", "c++", "-std=c++11"]])
def test_the_header_is_strictly_valid(shipped_folder, tmp_path, compiler):
    (tmp_path / "twice.c").write_text('#include "shipped_cuda.h"\n' * 2)
    call(*compiler, *STRICT, "-fsyntax-only", f"-I{shipped_folder}", tmp_path / "twice.c")


def test_the_sample_gives_the_right_values_under_the_sanitizer(build_once, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEC_SANITIZE", "1")
    package = build_once(SAMPLES / "kernels.py", "-k", "gemm", "--arch", "sm_90a") / "kernels_cuda"
    library = compile_with_driver(tmp_path / "sample.so", SAMPLES / "c" / "main.c", flags=[f"-I{package}"])
    driver = MockDriver(library, package, executes=True)
    assert library.main() == 0
    assert any(event[0] == "launch" and event[1].startswith("gemm.sm_90a.") for event in driver.events)


@pytest.mark.gpu
@needs("make")
@pytest.mark.parametrize("flags", ["", "--arch=sm_80"])  # on a later GPU, the second has the driver compile the PTX
def test_the_sample_gives_the_right_values(tmp_path, flags):
    settings = [f"BUILD={tmp_path}", f"TILEC={sys.executable} -m tilec", f"TILEC_FLAGS={flags}"]
    assert "52800 of 52800 elements are right" in call("make", "-C", SAMPLES / "c", *settings)
