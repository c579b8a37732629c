"""Lets a program written for a GPU use torch beside the emulator: what it places on "cuda" stays in host memory.

The program is told that there is a GPU. torch's own modules, and tilec's, still hear the truth, or they would try to
use it.

placement.py    which tensors count as being on the GPU
operators.py    the Python code that torch calls back: custom operators, and backward passes
cuda.py         `torch.cuda`
"""

import tilec.emulator.torch_on_cpu.cuda as cuda
import tilec.emulator.torch_on_cpu.operators as operators
import tilec.emulator.torch_on_cpu.placement as placement


def install() -> None:
    cuda.install()
    operators.install()
    placement.install()
