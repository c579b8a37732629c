"""Checks a call's arguments, chooses a variant and launches it.

Each built package carries a copy of this folder, so it imports nothing of tilec, and NumPy only on demand.

    package         the kernels of a built package
    manifest/       its formats, expressions and checks
    calls/          a callable that remembers a plan for each call signature
    arrays/         reading an array's address and layout, whoever made it
    device          what a GPU (`cuda/`) and the emulator both offer; `selection` picks one
    torch_library/  kernels as PyTorch operators; `traced` leads there from a launch inside torch.compile
    xla/            kernels as JAX functions
"""

from . import interpreter  # noqa: F401 (first, as the rest may mean nothing to an older Python)

# isort: split
from .arrays.array import Array, Borrowed, note_write
from .arrays.loans import Loan
from .arrays.views import Layout, View, view_of
from .built_kernel import BuiltKernel
from .calls.call import Call
from .calls.kernel import Kernel
from .calls.plan import Variant
from .device import HOST, Code, Device, DeviceError, Event, Function, Graph, Memory, Stream
from .hints import ArrayLike, Components, Dim, Gradients, Output
from .package import Package
from .selection import get_device, gpu_count
from .traced import outside_the_graph

__all__ = [
    "HOST",
    "Array",
    "ArrayLike",
    "Borrowed",
    "BuiltKernel",
    "Call",
    "Code",
    "Components",
    "Device",
    "DeviceError",
    "Dim",
    "Event",
    "Function",
    "Gradients",
    "Graph",
    "Kernel",
    "Layout",
    "Loan",
    "Memory",
    "Output",
    "Package",
    "Stream",
    "Variant",
    "View",
    "get_device",
    "gpu_count",
    "note_write",
    "outside_the_graph",
    "view_of",
]
