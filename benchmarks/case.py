"""What a benchmark case is made of: a problem, and the kernels that may solve it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest import mock

import torch
from timing import Launch

from tilec.autodiff import differentiate
from tilec.build.compile import plan_variants
from tilec.build.exports import ExportOptions
from tilec.build.jit import JitKernel
from tilec.ir import Program
from tilec.toolchain.nvrtc import compile_cuda

BEYOND_CACHE = 150e6  # bytes of arguments to rotate through, so that none is found in L2
Tensors = Sequence[torch.Tensor]


@dataclass
class Problem:
    arguments: list[Tensors]  # sets of them; the results come last in each
    expected: Tensors  # for the first set, in higher precision
    tolerance: float  # of the relative error in the worst row
    baseline_name: str
    baseline: Callable[..., object]  # takes the same arguments
    unit: str
    work: float  # of one launch, in operations or bytes
    baseline_work: float = 0  # if that differs
    summed: Tensors = ()  # results that the kernel adds to, in place of the last arguments
    updated: Tensors = ()  # or that it also reads, and that can be checked only once
    rivals: Sequence[Callable[..., object]] = ()  # other ways to do the baseline's work; the fastest counts
    prepare: Callable[[], object] = lambda: None  # comes before each launch of either side

    def launches(self, function: Callable[..., object]) -> list[Launch]:
        def launch(arguments: Tensors) -> None:
            self.prepare()
            function(*arguments)

        return [partial(launch, arguments) for arguments in self.arguments]

    def fault_of(self, function: Callable[..., object]) -> str | None:
        results = self.updated or self.summed or self.arguments[0][-len(self.expected) :]
        for result in () if self.updated else results:
            result.fill_(0 if self.summed else math.nan if result.is_floating_point() else -1)
        self.launches(function)[0]()
        for result, expected in zip(results, self.expected, strict=True):
            got, wanted = (torch.atleast_2d(tensor).float() for tensor in (result, expected))
            sizes = wanted.norm(dim=-1)
            error = float(((got - wanted).norm(dim=-1) / sizes.clamp(min=sizes.mean() / 8)).max())
            if not error <= self.tolerance:
                return f"relative error {error:.1e}"
        return None


@dataclass
class Candidate:
    """One choice of tile shape. It is compiled as `tilec build` would, and called as its loader is."""

    label: str
    make: Callable[[], Any]
    dim: tuple[int, ...] | None = None
    block_dim: int = 256
    arch: str = "sm_90a"
    backward: bool = False  # the arguments are then followed by a gradient for each
    launch: str = "tiled"  # or "flat", where `dim` counts threads

    def program(self) -> Program:
        shape = {"block_dim": self.block_dim, "rank": len(self.dim), "launch": self.launch} if self.dim else {}
        options = ExportOptions(**shape)
        program = next(iter(self.make().__tilec_programs__(options)))
        return differentiate(program) if self.backward else program

    def precompile(self, device_arch: str) -> None:
        variant = next(plan_variants(self.program(), self.arch))
        for source, launch in zip(variant.sources, variant.entry["launches"], strict=True):
            compile_cuda(source, launch["symbol"], device_arch)

    def load(self) -> Callable[..., object]:
        kernel = JitKernel(self.program())

        def launch(*arguments: torch.Tensor) -> None:
            if self.backward:
                count = len(kernel.params)
                kernel.backward(*arguments[:count], grads=arguments[count:], dim=self.dim)
            else:
                kernel(*arguments, dim=self.dim)

        # Setting the environment takes longer than a short kernel, which only a graph would hide.
        return launch if self.arch == "sm_90a" else mock.patch.dict(os.environ, TILEC_ARCH=self.arch)(launch)


@dataclass
class Case:
    problem: Callable[[], Problem]
    candidates: list[Candidate] = field(default_factory=list)
    family: str = ""  # of the cases with which it shares a geometric mean
    floor: float = 0  # of an untuned kernel: the ratio that it should reach


def argument_sets(make: Callable[[], Tensors]) -> list[Tensors]:
    first = make()
    return [first, *(make() for _ in range(int(BEYOND_CACHE // sum(tensor.nbytes for tensor in first))))]


def random(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device="cuda").to(dtype)
