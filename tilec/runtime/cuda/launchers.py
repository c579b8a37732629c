"""The two drivers that load code and start it on a GPU: libcuda through ctypes, and PyCUDA.

Asking which context is current would cost every launch half a microsecond. So a launch is simply tried, and if the
driver answers that the context is wrong, tried again inside the right one, with code that is loaded for it.

PyCUDA launches only on the primary context's default stream. It can't take another library's stream, and bridging by
events costs more than the launch. So libcuda serves the others, and also tensor maps and graphs.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import struct
from ctypes import addressof, byref, c_size_t, c_void_p
from typing import Any

from ..device import Code, DeviceError
from . import libcuda
from .contexts import Context, Contexts, made_current

Grid = tuple[int, int, int]
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
_CONFIG = struct.Struct("<7I4xQQI4x")  # CUlaunchConfig: grid, block, shared bytes, stream, attributes, their number
_DEPENDENT_LAUNCH = (ctypes.c_uint64 * 9)(6, 1)  # a CUlaunchAttribute: programmatic stream serialisation, allowed
_COOPERATIVE_LAUNCH = (ctypes.c_uint64 * 9)(2, 1)
_DEPENDENT_LAUNCH_DRIVER = 12, 3  # older drivers can't capture such a launch


class _Frame:
    """The memory that one call of cuLaunchKernelEx reads."""

    def __init__(self, function: c_void_p, size: int) -> None:
        self.config = ctypes.create_string_buffer(_CONFIG.size)
        self.grid, self.stream = (0, 0, 0), 0  # those that `config` holds
        self.parameters, self._size = ctypes.create_string_buffer(size + 1), c_size_t(size)
        buffer_key, size_key = 1, 2
        extra = (c_void_p * 5)(buffer_key, addressof(self.parameters), size_key, addressof(self._size), None)
        # The function has no argtypes, and `byref` objects are what ctypes passes with the least work.
        start = libcuda.library()["cuLaunchKernelEx"]
        self.start = functools.partial(start, byref(self.config), function, None, byref(extra) if size else None)


class LibcudaLauncher:
    def __init__(self, code: Code, image: bytes, contexts: Contexts, context: Context) -> None:
        with made_current(context.handle):
            module = libcuda.get_handle("cuModuleLoadData", image)
            self._function = c_void_p(libcuda.get_handle("cuModuleGetFunction", module, code.symbol.encode()))
            libcuda.call("cuFuncSetAttribute", self._function, MAX_DYNAMIC_SHARED_SIZE_BYTES, code.shared_bytes)
        self._symbol, self._threads, self._shared_bytes = code.symbol, code.threads, code.shared_bytes
        is_dependent = code.dependent_launch and libcuda.driver_version() >= _DEPENDENT_LAUNCH_DRIVER
        attribute = _COOPERATIVE_LAUNCH if code.cooperative else _DEPENDENT_LAUNCH
        self._attributes = addressof(attribute), code.cooperative or is_dependent
        self._code, self._image, self._contexts, self._context = code, image, contexts, context
        self._in_context = {context: self}
        self._idle_frames: list[_Frame] = []  # each thread in `launch` holds one

    def launch(self, grid: Grid, packed: bytes, stream: int, in_context: bool = False) -> None:
        if self._contexts.last is not self._context and not in_context:
            return self._launch_in_context(grid, packed, stream)
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = _Frame(self._function, len(packed))
        if grid is not frame.grid or stream != frame.stream:
            _CONFIG.pack_into(
                frame.config, 0, *grid, self._threads, 1, 1, self._shared_bytes, stream, *self._attributes
            )
            frame.grid, frame.stream = grid, stream
        frame.parameters.raw = packed
        status = frame.start()
        self._idle_frames.append(frame)
        if status:
            if in_context or status not in (libcuda.INVALID_CONTEXT, libcuda.INVALID_HANDLE):
                raise libcuda.CudaError(f"launching {self._symbol}", status)
            self._launch_in_context(grid, packed, stream)

    def _launch_in_context(self, grid: Grid, packed: bytes, stream: int) -> None:
        with self._contexts.enter(stream) as context:
            if context not in self._in_context:
                self._in_context[context] = LibcudaLauncher(self._code, self._image, self._contexts, context)
            self._in_context[context].launch(grid, packed, stream, in_context=True)


class PycudaLauncher:
    """PyCUDA cannot launch on a stream that it did not create, nor cooperatively. It serves the default stream."""

    def __init__(self, code: Code, image: bytes, contexts: Contexts, ordinal: int) -> None:
        driver = importlib.import_module("pycuda.driver")
        driver.init()
        self._error: Any = driver.Error
        # PyCUDA keeps a context stack of its own, and aborts the process if a thread ends with anything on it.
        self._primary = driver.Device(ordinal).retain_primary_context()
        self._primary.push()
        try:
            module = driver.module_from_buffer(image)
            # Code stays loaded. At exit, PyCUDA would try to unload it, and warn if another thread had loaded it.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(module))
            self._function = module.get_function(code.symbol)
            self._function.set_attribute(driver.function_attribute.MAX_DYNAMIC_SHARED_SIZE_BYTES, code.shared_bytes)
        except driver.Error as error:
            raise DeviceError(f"loading {code.symbol} failed: {error}") from None
        finally:
            self._primary.pop()
        self._start = self._function._launch_kernel  # the public packer neither aligns structs nor knows float16
        self._block, self._shared_bytes = (code.threads, 1, 1), code.shared_bytes
        self._code, self._image, self._contexts = code, image, contexts
        self._context = contexts.primary

    @functools.cached_property
    def _elsewhere(self) -> LibcudaLauncher:
        return LibcudaLauncher(self._code, self._image, self._contexts, self._context)

    def launch(self, grid: Grid, packed: bytes, stream: int) -> None:
        if stream or self._code.cooperative or self._contexts.last is not self._context:
            return self._elsewhere.launch(grid, packed, stream)
        try:
            self._start(grid, self._block, packed, self._shared_bytes, None)
        except self._error:
            self._elsewhere.launch(grid, packed, stream)
