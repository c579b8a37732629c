"""From a module's kernels to their manifest entries and files: every form, direction, target and variant."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tilec.build.compile import describe_params, plan_variants
from tilec.build.exports import Export, Exportable, ExportOptions, GenericKernel
from tilec.build.source import as_diagnostic
from tilec.diagnostics import CompileError, InternalError, TilecError
from tilec.ir import DivergenceError, Program
from tilec.runtime.plan import shared_bytes
from tilec.toolchain.nvrtc import Binary, compile_cuda

Result = TypeVar("Result")


@dataclass
class Problems:
    """What was skipped and what failed, by kernel, so that one run can report it all."""

    generic: dict[str, GenericKernel] = field(default_factory=dict)
    faults: dict[str, TilecError] = field(default_factory=dict)

    @contextmanager
    def noting(self, name: str, kernel: Exportable) -> Iterator[None]:
        try:
            yield
        except GenericKernel as generic:
            self.generic[name] = generic
        except Exception as error:
            fault = self.faults[name] = as_diagnostic(error)
            if isinstance(kernel, Export):
                fault.location = fault.location or kernel.location

    def excuse_exported(self, kernels: Mapping[str, Exportable]) -> None:
        """A generic kernel needs no advice once an instance of it is exported."""
        exported = [kernel.kernel for kernel in kernels.values() if isinstance(kernel, Export)]
        for name in list(self.generic):
            if any(kernels[name] is kernel for kernel in exported):
                del self.generic[name]


@dataclass(frozen=True)
class CompiledKernel:
    entry: dict[str, Any]
    files: dict[str, bytes]


def valid_forms(
    name: str, kernel: Exportable, options: ExportOptions, process: Callable[[Program], Result]
) -> list[tuple[Program, Result]]:
    """Process each of a kernel's programs, less those of the launch forms that prove invalid."""
    results: list[tuple[Program, Result]] = []
    rejections: dict[int | None, DivergenceError] = {}
    for program in kernel.__tilec_programs__(options):
        rank = None if program.dim is None else len(program.dim)
        if rank in rejections:
            continue
        program = replace(program, name=name)
        try:
            results.append((program, process(program)))
        except TilecError as error:
            error.location = error.location or program.location
            if not isinstance(error, DivergenceError) or program.direction == "backward":
                raise
            rejections[rank] = error
        except Exception as error:
            raised_at = traceback.extract_tb(error.__traceback__)[-1]
            origin = f"{os.path.basename(raised_at.filename)}:{raised_at.lineno}"
            raise InternalError(f"{type(error).__name__} at {origin}: {error}", program.location) from error
    if results:
        return results
    # The longest `dim` makes the most of the kernel's indices uniform, so its complaint is the real one.
    raise rejections[max(rejections, key=lambda rank: rank or 0)] if rejections else CompileError("it has no programs")


def build_kernels(
    kernels: Mapping[str, Exportable],
    options: ExportOptions,
    archs: Sequence[str],
    budget: int | None,
    problems: Problems,
) -> list[CompiledKernel]:
    """Python plans one kernel after another, while other threads run NVRTC on what is ready."""
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count())
    started, built = {}, []
    try:
        for name, kernel in kernels.items():
            with problems.noting(name, kernel):
                started[name] = _KernelBuild(name, kernel, options, archs, budget, pool)
        for name, build in started.items():
            with problems.noting(name, kernels[name]):
                built.append(build.finish())
    finally:
        pool.shutdown(cancel_futures=True)
    return built


class _KernelBuild:
    def __init__(
        self,
        name: str,
        kernel: Exportable,
        options: ExportOptions,
        archs: Sequence[str],
        budget: int | None,
        pool: ThreadPoolExecutor,
    ) -> None:
        forms = valid_forms(
            name, kernel, options, lambda program: {arch: list(plan_variants(program, arch, budget)) for arch in archs}
        )
        self.name, self.program, self.budget = name, forms[0][0], budget
        self.variants: list[dict[str, Any]] = []
        self.launches: list[tuple[dict[str, Any], str, str, Future[Binary]]] = []
        for arch in archs:
            for index, planned in enumerate(planned for _, by_arch in forms for planned in by_arch[arch]):
                launches = [dict(launch) for launch in planned.entry["launches"]]
                self.variants.append({**planned.entry, "launches": launches})
                for position, (launch, source) in enumerate(zip(launches, planned.sources, strict=True)):
                    stem = f"{name}.{arch}.{index}" + (f".{position}" if len(launches) > 1 else "")
                    self.launches.append(
                        (launch, stem, source, pool.submit(compile_cuda, source, launch["symbol"], arch))
                    )

    def finish(self) -> CompiledKernel:
        program = self.program
        files: dict[str, bytes] = {}
        for launch, stem, source, compiling in self.launches:
            binary = compiling.result()
            contents = {"cu": source.encode(), "ptx": binary.ptx.encode(), "cubin": binary.cubin}
            files |= {f"{stem}.{kind}": content for kind, content in contents.items()}
            launch["files"] = {kind: f"{stem}.{kind}" for kind in contents}
            launch["registers"], launch["spill_bytes"] = binary.registers, binary.spill_bytes
            launch["shared_memory"] = {**launch["shared_memory"], "static_bytes": binary.static_shared_bytes}
        needed = max(map(shared_bytes, self.variants))
        if self.budget is not None and needed > self.budget:
            message = f"{self.name} needs {needed} bytes of shared memory, over the budget of {self.budget}"
            raise CompileError(message, program.location)
        entry = {"name": self.name, "dialect": program.dialect, "doc": program.doc, "params": describe_params(program)}
        return CompiledKernel({**entry, "variants": self.variants}, files)
