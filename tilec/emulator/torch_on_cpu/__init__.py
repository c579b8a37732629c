"""Lets a program written for a GPU use torch beside the emulator: what it places on "cuda" stays in host memory.

The program is told that there is a GPU. torch's own modules, and tilec's, still hear the truth, or they would try to
use it.

placement.py    which tensors count as being on the GPU
operators.py    the Python code that torch calls back: custom operators, and backward passes
capturing.py    their operators as parts of a graph
cuda.py         `torch.cuda`
"""

from collections.abc import Callable
from typing import Any

import tilec.emulator.torch_on_cpu.cuda as cuda
import tilec.emulator.torch_on_cpu.operators as operators
import tilec.emulator.torch_on_cpu.placement as placement


def install(generation_of: Callable[[str], Any]) -> None:
    """`generation_of(arch)` has the clocks and the cache of the GPU that is imitated."""
    cuda.install(generation_of)
    operators.install()
    placement.install()
