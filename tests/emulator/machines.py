"""Run hand-written CUDA on NumPy arrays, on the emulator or on a GPU."""

import functools
from dataclasses import dataclass

import numpy as np

from tilec import emulator
from tilec.runtime.cuda.gpu import Gpu
from tilec.runtime.device import Code
from tilec.toolchain import nvrtc

load = functools.cache(emulator.load)


@dataclass
class Map:
    """An argument that becomes a tensor map of the first `shape` elements along each axis of `array`."""

    array: np.ndarray
    shape: tuple
    box: tuple
    swizzle: int = 0
    adds: str | None = None

    def encode(self, encoder, address):
        return encoder(address, self.array.itemsize, self.shape, self.array.strides, self.box, self.swizzle, self.adds)


def aligned(array):
    """A copy that starts at a multiple of 256 bytes, as a GPU's allocations do."""
    memory = np.empty(array.nbytes + 256, np.uint8)
    copy = memory[-memory.ctypes.data % 256 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _arrays(arguments):
    arrays = (argument.array if isinstance(argument, Map) else argument for argument in arguments)
    return {id(array): array for array in arrays if isinstance(array, np.ndarray)}


def _packed(argument, addresses, encoder):
    if isinstance(argument, Map):
        return argument.encode(encoder, addresses[id(argument.array)])
    if isinstance(argument, np.ndarray):
        return np.uint64(addresses[id(argument)]).tobytes()
    return np.int32(argument).tobytes()


class Emulator:
    encode_tensor_map = staticmethod(emulator.encode_tensor_map)

    def __init__(self, sanitize=False, reverse=False):
        self.sanitize, self.reverse = sanitize, reverse

    def run(self, source, symbol, arguments, *, arch="sm_90a", blocks=1, threads=32, shared=0):
        """Arrays are updated in place, and known to the sanitizer as a, b, c and so on. Other arguments are ints."""
        arrays = _arrays(arguments)
        copies = {key: aligned(array) for key, array in arrays.items()}
        addresses = {key: copy.ctypes.data for key, copy in copies.items()}
        ranges = [(chr(ord("a") + i), copy.ctypes.data, copy.nbytes) for i, copy in enumerate(copies.values())]
        packed = [_packed(argument, addresses, self.encode_tensor_map) for argument in arguments]
        function = load(source, symbol, arch, sanitize=self.sanitize)
        function.launch((blocks, 1, 1), threads, shared, packed, ranges, reverse=self.reverse)
        for key, array in arrays.items():
            array[...] = copies[key]


class Card:
    def __init__(self):
        self.gpu = Gpu(0, "libcuda")
        self.encode_tensor_map = self.gpu.encode_tensor_map

    def run(self, source, symbol, arguments, *, arch="sm_90a", blocks=1, threads=32, shared=0):
        arrays = _arrays(arguments)
        memory = {key: self.gpu.allocate(array.nbytes) for key, array in arrays.items()}
        for key, array in arrays.items():
            self.gpu.copy(memory[key].address, array.ctypes.data, array.nbytes)

        binary = nvrtc.compile_cuda(source, symbol, arch)
        files = {"cubin": binary.cubin, "ptx": binary.ptx.encode()}
        types = [{Map: "tensor_map", np.ndarray: "pointer"}.get(type(argument), "int32") for argument in arguments]
        function = self.gpu.load(Code(symbol, arch, types, shared, threads, files.__getitem__))
        addresses = {key: allocation.address for key, allocation in memory.items()}
        packed = b""
        for argument, offset in zip(arguments, function.offsets, strict=True):
            packed = packed.ljust(offset, b"\0") + _packed(argument, addresses, self.encode_tensor_map)
        function.launch((blocks, 1, 1), packed, 0)
        self.gpu.synchronize()

        for key, array in arrays.items():
            self.gpu.copy(array.ctypes.data, memory[key].address, array.nbytes)
