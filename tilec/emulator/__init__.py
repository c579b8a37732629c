"""Runs emitted CUDA on the CPU, compiled by the host's C++ compiler against runtime_headers/emulator."""

from tilec.emulator.function import Function, load
from tilec.emulator.reports import KernelFault, SanitizerError
from tilec.emulator.tensor_map import encode_tensor_map

__all__ = ["Function", "KernelFault", "SanitizerError", "encode_tensor_map", "load"]
