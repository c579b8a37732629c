"""A stand-in for libcuda, whose memory is the host's. It notes each launch, and can run it on the emulator.

Its C functions only pass their arguments on to the methods here. Every argument of the driver is an integer or a
pointer, so one signature serves them all.
"""

import ctypes
import json
import traceback
from ctypes import c_int, c_uint32, c_uint64

import numpy as np
from shipping import call

import tilec.emulator
from tilec.runtime.cuda.parameters import argument_size, c_offsets, cubin_offsets

ARGUMENT_COUNT = 12
HOOK = ctypes.CFUNCTYPE(c_int, ctypes.c_char_p, ctypes.POINTER(c_uint64))
WORKSPACE_ADDRESS = 1 << 44
OUT_OF_MEMORY, INVALID_CONTEXT, UNSUPPORTED_PTX_VERSION = 2, 201, 222
PTX_VERSIONS = {12040: "8.4", 12080: "8.7", 13000: "9.0"}


def compile_with_driver(library, *sources, flags=()):
    """A shared library of `sources` and the driver's functions."""
    words = [f"word{index}" for index in range(ARGUMENT_COUNT)]
    lines = ["int (*hook)(const char*, const unsigned long*);"]
    for name in (name for name in vars(MockDriver) if name.startswith("cu")):
        lines.append(f"int {name}({', '.join(f'unsigned long {word}' for word in words)}) {{")
        lines.append(f'  const unsigned long words[] = {{{", ".join(words)}}}; return hook("{name}", words); }}')
    driver = library.with_name("driver.c")
    driver.write_text("\n".join(lines) + "\n")
    call("gcc", "-shared", "-fPIC", "-Wl,-Bsymbolic", *flags, driver, *sources, "-o", library)
    return ctypes.CDLL(str(library))


def low(word):
    """The upper half of a 32-bit argument is arbitrary."""
    return word & 0xFFFFFFFF


def read(kind, address, count):
    return list((kind * count).from_address(address)) if count else []


def put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


class MockDriver:
    is_full = False

    def __init__(self, library, package, capability=(9, 0), shared_bytes=232448, version=13000, executes=False):
        self.package, self.version, self.executes, self.has_context = package, version, executes, True
        self.attributes = {75: capability[0], 76: capability[1], 16: 3, 97: shared_bytes}
        self.events, self.kept, self.loaded, self.allowed_bytes = [], [], [], {}
        self.dependent_launches = []  # the files of the launches that had that attribute
        self.allocations = []  # the memory that the sanitizer lets a kernel touch
        manifest = json.loads((package / "manifest.json").read_text())
        variants = [variant for kernel in manifest["kernels"] for variant in kernel["variants"]]
        self.launches = [{**launch, "arch": entry["arch"]} for entry in variants for launch in entry["launches"]]
        self._hook = HOOK(self._answer)
        ctypes.c_void_p.in_dll(library, "hook").value = ctypes.cast(self._hook, ctypes.c_void_p).value

    def _answer(self, name, words):
        method = getattr(self, name.decode())
        try:
            return method(*words[: method.__code__.co_argcount - 1]) or 0
        except Exception:
            traceback.print_exc()
            return 999

    def _succeed(self):
        pass

    cuInit = cuCtxSetCurrent = cuLibraryUnload = cuMemPoolDestroy = cuThreadExchangeStreamCaptureMode = _succeed

    def cuGetErrorString(self, status, text):
        put(text, 0)

    def cuDriverGetVersion(self, version):
        put(version, self.version, c_int)

    def cuDeviceGetCount(self, count):
        put(count, 1, c_int)

    def cuCtxGetDevice(self, device):
        put(device, 0, c_int)
        return 0 if self.has_context else INVALID_CONTEXT

    cuDeviceGet = cuPointerGetAttribute = cuCtxGetDevice

    def cuDeviceGetName(self, name):
        ctypes.memmove(name, b"a mock GPU\0", 11)

    def cuDeviceGetAttribute(self, value, attribute):
        put(value, self.attributes[low(attribute)], c_int)

    def cuCtxGetCurrent(self, context):
        put(context, 1)

    cuDevicePrimaryCtxRetain = cuCtxGetCurrent

    # Memory.

    def cuMemAlloc_v2(self, address, size):
        self.kept.append(np.empty(size + 256, np.uint8))
        put(address, start := -(-self.kept[-1].ctypes.data // 256) * 256)
        self.allocations.append((f"allocation {len(self.kept)}", start, size))

    def cuMemcpy(self, destination, source, size):
        ctypes.memmove(destination, source, size)

    def cuMemPoolCreate(self, pool, properties):
        assert read(c_int, properties, 22) == [1, 0, 1] + [0] * 19
        put(pool, 1)

    def cuMemPoolSetAttribute(self, pool, attribute, value):
        assert low(attribute) == 4 and read(c_uint64, value, 1) == [1 << 30]

    def cuMemAllocFromPoolAsync(self, address, size, pool, stream):
        return self.cuMemAllocAsync(address, size, stream)

    def cuMemAllocAsync(self, address, size, stream):
        if self.is_full:
            return OUT_OF_MEMORY
        self.events.append(("allocate", size, stream))
        return self.cuMemAlloc_v2(address, size) if self.executes else put(address, WORKSPACE_ADDRESS)

    def cuMemFreeAsync(self, address, stream):
        self.events.append(("free", address, stream))

    def cuTensorMapEncodeTiled(self, result, kind, rank, address, shape, strides, box, steps, gaps, swizzle, l2, fill):
        assert result % 64 == 0
        rank, itemsize = low(rank), {0: 1, 1: 2, 2: 4, 4: 8, 6: 2, 7: 4, 9: 2}[low(kind)]
        adds = {6: "float16", 7: "float32", 9: "bfloat16"}.get(low(kind))
        assert read(c_uint32, steps, rank) == [1] * rank and (low(gaps), low(l2), low(fill)) == (0, 2, 0)
        layout = read(c_uint64, shape, rank), [itemsize, *read(c_uint64, strides, rank - 1)], read(c_uint32, box, rank)
        outermost_first = [sizes[::-1] for sizes in layout]
        encoded = tilec.emulator.encode_tensor_map(
            address, itemsize, *outermost_first, [0, 32, 64, 128][low(swizzle)], adds
        )
        ctypes.memmove(result, encoded, 128)

    # Code. A handle is a position in `loaded`, counted from 1.

    def cuModuleLoadData(self, module, image):
        kind = "cubin" if ctypes.string_at(image, 4) == b"\x7fELF" else "ptx"
        if kind == "ptx":
            label, _, rest = ctypes.string_at(image).partition(b".version ")[2].partition(b"\n")
            if label.decode().strip() != PTX_VERSIONS[self.version]:
                return UNSUPPORTED_PTX_VERSION
        for launch in self.launches:
            content = (self.package / launch["files"][kind]).read_bytes()
            if content.endswith(rest) if kind == "ptx" else self._lies_at(image, content):
                self.loaded.append({**launch, "kind": kind, "content": content})
                return put(module, len(self.loaded))
        raise AssertionError("this is no code of the package")

    @staticmethod
    def _lies_at(image, cubin):
        """The ELF header says how long the file is, so nothing is read beyond the end of another."""
        return ctypes.string_at(image, 64) == cubin[:64] and ctypes.string_at(image, len(cubin)) == cubin

    def cuModuleGetFunction(self, function, module, symbol):
        assert ctypes.string_at(symbol).decode() == self.loaded[module - 1]["symbol"]
        put(function, module)

    cuLibraryLoadData, cuLibraryGetKernel = cuModuleLoadData, cuModuleGetFunction

    def cuFuncSetAttribute(self, function, attribute, value):
        assert low(attribute) == 8
        self.allowed_bytes[function] = low(value)

    def cuKernelSetAttribute(self, attribute, value, function):
        self.cuFuncSetAttribute(function, attribute, value)

    def cuLaunchKernel(self, function, x, y, z, threads, threads_y, threads_z, shared_bytes, stream, arguments):
        sizes = [argument_size(argument["type"]) for argument in self.loaded[function - 1]["arguments"]]
        values = list(map(ctypes.string_at, read(c_uint64, arguments, len(sizes)), sizes))
        self._launch(function, list(map(low, (x, y, z, threads, threads_y, threads_z, shared_bytes))), stream, values)

    def cuLaunchKernelEx(self, config, function, arguments, extra):
        code = self.loaded[function - 1]
        types = [argument["type"] for argument in code["arguments"]]
        if arguments:
            addresses = read(c_uint64, arguments, len(types))
        else:
            offsets = cubin_offsets(code["content"], code["symbol"]) if code["kind"] == "cubin" else c_offsets(types)
            addresses = [read(c_uint64, extra, 2)[1] + offset for offset in offsets]
        values = list(map(ctypes.string_at, addresses, map(argument_size, types)))
        attributes, count = read(c_uint64, config, 7)[5:]
        attribute = (low(count), *map(low, read(c_uint64, attributes, 2))) if low(count) else None
        assert (attribute == (1, 2, 1)) == code.get("cooperative", False)
        if attribute and not code.get("cooperative"):
            assert attribute == (1, 6, 1)
            self.dependent_launches.append(code["files"][code["kind"]])
        self._launch(function, read(c_uint32, config, 7), read(c_uint64, config, 5)[4], values)

    def _launch(self, function, sizes, stream, values):
        code = self.loaded[function - 1]
        assert sizes[6] <= self.allowed_bytes[function] <= self.attributes[97]
        self.events.append(("launch", code["files"][code["kind"]], sizes, stream, values))
        if self.executes:
            source = (self.package / code["files"]["cu"]).read_text()
            kernel = tilec.emulator.load(source, code["symbol"], code["arch"], include=self.package / "include")
            kernel.launch(
                tuple(sizes[:3]), sizes[3], sizes[6], values, self.allocations, cooperative="cooperative" in code
            )
