"""Headers of two releases serve one program, and one source file in either order.

header_1/kept_cuda.h is what the first release writes for format_1, with each cubin replaced by its file's name.
"""

import ctypes
import shutil
from pathlib import Path

import pytest
from mock_driver import MockDriver, compile_with_driver
from shipping import STRICT, call, needs

from tilec.toolchain.paths import HEADERS

pytestmark = needs("gcc", "g++")
HERE = Path(__file__).parent
PROGRAM = """
float x[3] = {1, 2, 3}, squares[3];

int old_square(int step) {
  tilec_float32_1d y = tilec_dense_float32_1d(squares, 3);
  y.strides[0] = step;
  return kept_cuda_square(tilec_dense_float32_1d(x, 3), y, tilec_dim1(3), NULL);
}

int new_add_squares(int count) {
  tilec_float32_2d rows = tilec_dense_float32_2d(NULL, 0, 8);
  return shipped_cuda_add_squares(rows, tilec_dense_float32_1d(squares, 3), tilec_dim1(count), NULL);
}

const char* last_error(void) { return tilec_last_error(); }
"""


@pytest.fixture
def old_package(tmp_path):
    folder = Path(shutil.copytree(HERE / "format_1", tmp_path / "kept"))
    shutil.copytree(HEADERS, folder / "include")
    for cubin in [source.with_suffix(".cubin") for source in folder.glob("*.cu")]:
        cubin.write_bytes(b"\x7fELF" + cubin.name.encode().ljust(60))
    return folder


@pytest.mark.parametrize("headers", [("kept_cuda.h", "shipped_cuda.h"), ("shipped_cuda.h", "kept_cuda.h")])
def test_headers_of_two_releases_share_a_source_file(shipped_folder, old_package, tmp_path, headers):
    flags = [f"-I{HERE / 'header_1'}", f"-I{shipped_folder}"]
    (source := tmp_path / "mixed.c").write_text("".join(f'#include "{name}"\n' for name in headers) + PROGRAM)
    (alone := tmp_path / "alone.c").write_text(f'#include "{headers[1]}"\n')
    for compiler in (["gcc", "-std=c99"], ["g++", "-x", "c++", "-std=c++11"]):
        call(*compiler, *STRICT, "-fsyntax-only", *flags, source)

    library = compile_with_driver(tmp_path / "mixed.so", source, alone, flags=flags)
    library.last_error.restype = ctypes.c_char_p
    driver = MockDriver(library, old_package, capability=(8, 0), executes=True)
    driver.allocations = [
        (name, ctypes.addressof(ctypes.c_float.in_dll(library, name)), 12) for name in ("x", "squares")
    ]
    assert library.old_square(1) == 0 and list((ctypes.c_float * 3).in_dll(library, "squares")) == [1, 4, 9]
    assert library.old_square(0) != 0 and b"`y` repeats elements" in library.last_error()

    driver = MockDriver(library, shipped_folder)
    assert library.new_add_squares(2) == 0 and [event[1][:11] for event in driver.events] == ["add_squares"]
    assert library.new_add_squares(-2) != 0 and b"cannot be negative, but is (-2,)" in library.last_error()
