"""From a module's kernels to their manifest entries and files: every form, direction, target and variant."""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from tilec.build.compile import describe_params, plan_variants
from tilec.build.examples import typical_call
from tilec.build.exports import (
    Export,
    Exportable,
    ExportOptions,
    GenericKernel,
    Mode,
    example_of,
    is_factory,
    tiling_of,
    written_backward,
)
from tilec.build.fingerprint import fingerprint
from tilec.build.ladder import Typical
from tilec.build.source import as_diagnostic
from tilec.build.workers import Progress, attempt_all
from tilec.build.written_backward import check_written_backward
from tilec.diagnostics import CompileError, InternalError, Location, TilecError
from tilec.ir import DivergenceError, Program
from tilec.runtime.manifest.entries import shared_bytes
from tilec.targets.target import Target
from tilec.tiling.choose import Request
from tilec.toolchain.nvrtc import compile_cuda

Result = TypeVar("Result")

SERIALISED = "ptxas runs its wgmma instructions one at a time, usually for want of registers; try smaller tiles"


@dataclass
class Problems:
    """What was skipped and what failed, by kernel, so that one run can report it all."""

    generic: dict[str, GenericKernel] = field(default_factory=dict)
    faults: dict[str, TilecError] = field(default_factory=dict)
    repeated: dict[str, str] = field(default_factory=dict)  # factories, and the name that their instance is built as
    originals: dict[str, list[Program]] = field(default_factory=dict)  # of the kernels that are not generic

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
        definitions = [program.location for made in self.originals.values() for program in made if program.location]
        for name in list(self.generic):
            generic = kernels[name]
            if any(generic is kernel for kernel in exported) or any(_holds(generic, at) for at in definitions):
                del self.generic[name]

    def programs(self, name: str, kernel: Exportable, options: ExportOptions) -> list[Program]:
        """The kernel's programs, under the name that it is built as."""
        programs = self.originals[name] = list(kernel.__tilec_programs__(options))
        return [_renamed(program, name) for program in programs]


def _holds(factory: Any, location: Location) -> bool:
    """Whether a position lies in the text of a factory, as the definition of each of its instances does."""
    if not (code := getattr(inspect.unwrap(factory), "__code__", None)):
        return False
    last_line = max(end or 0 for _, end, _, _ in code.co_positions())
    return location.file == code.co_filename and code.co_firstlineno <= location.line <= last_line


def _renamed(program: Program, name: str) -> Program:
    kernels = [kernel.replace(name=kernel.name.replace(program.name, name, 1)) for kernel in program.kernels]
    return replace(program, name=name, kernels=tuple(kernels))


@dataclass(frozen=True)
class Targets:
    """What the code is for. `cuda` is the drivers' major version; by default, that of the newest NVRTC installed."""

    archs: Sequence[str]
    budget: int | None = None  # of shared memory, in bytes
    cuda: int | None = None
    lineinfo: bool = False
    tiling: Mode = "auto"


@dataclass(frozen=True)
class CompiledVariant:
    entry: dict[str, Any]
    contents: list[dict[str, bytes]]  # of each launch's files, by their kind


@dataclass(frozen=True)
class CompiledKernel:
    entry: dict[str, Any]
    files: dict[str, bytes]


def valid_forms(
    name: str,
    kernel: Exportable,
    options: ExportOptions,
    process: Callable[[Program], Result],
    problems: Problems | None = None,
) -> list[tuple[Program, Result]]:
    """Process each of a kernel's programs, less those of the launch forms that prove invalid."""
    return _keep_valid((problems or Problems()).programs(name, kernel, options), process)


def _keep_valid(programs: Sequence[Program], process: Callable[[Program], Result]) -> list[tuple[Program, Result]]:
    results: list[tuple[Program, Result]] = []
    rejections: dict[int | None, DivergenceError] = {}
    for program in programs:
        rank = None if program.dim is None else len(program.dim)
        if rank in rejections:
            continue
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
    targets: Targets,
    problems: Problems,
    progress: Progress | None = None,
    tuned: Path | None = None,
    on_compiled: Callable[[str, int, int], None] = lambda name, done, total: None,
    were_named: bool = False,
) -> list[CompiledKernel]:
    """The user's Python runs here, one kernel after another. Each program then compiles for each target in parallel.

    `tuned` is where `tilec tune` would have saved its tilings. `on_compiled` hears of each kernel as its jobs end.
    """
    backward_kernels = set(map(written_backward, kernels.values()))
    programs: dict[str, list[Program]] = {}
    jobs: dict[tuple[Program, str], Callable[[], list[CompiledVariant]]] = {}
    for name, kernel in kernels.items():
        with problems.noting(name, kernel):
            made = problems.programs(
                name, kernel, replace(options, backward=False) if name in backward_kernels else options
            )
            own = replace(targets, tiling=tiling_of(kernel, targets.tiling))
            for program, arch in itertools.product(made, targets.archs):
                typical = typical_call(program, example_of(kernel), Target(arch, targets.budget), own.tiling, tuned)
                jobs[program, arch] = functools.partial(compile_program, program, arch, own, typical)
            programs[name] = made
    if not were_named:
        problems.repeated = _repeated_factories(kernels, problems.originals, targets.tiling)
        programs = {name: made for name, made in programs.items() if name not in problems.repeated}
    done = _run_jobs({key: job for key, job in jobs.items() if key[0].name in programs}, progress, on_compiled)

    def by_arch(program: Program) -> dict[str, list[CompiledVariant]]:
        """What failed in a worker is done again here, to raise its error with all that it knows."""
        return {arch: done[program, arch] or jobs[program, arch]() for arch in targets.archs}

    built = {}
    for name in programs:
        with problems.noting(name, kernels[name]):
            forms = _keep_valid(programs[name], by_arch)
            variants = [variant for arch in targets.archs for _, compiled in forms for variant in compiled[arch]]
            _check_budget(forms[0][0], variants, targets.budget)
            built[name] = named_files(describe_kernel(forms[0][0]), variants)
    for name, compiled in built.items():
        if (backward := written_backward(kernels[name])) and backward not in problems.faults:
            with problems.noting(name, kernels[name]):
                check_written_backward(compiled.entry, backward, {key: value.entry for key, value in built.items()})
                compiled.entry["backward"] = backward
    return [compiled for name, compiled in built.items() if name not in problems.faults]


def _repeated_factories(
    kernels: Mapping[str, Exportable], programs: Mapping[str, Sequence[Program]], tiling: Mode
) -> dict[str, str]:
    """A factory whose arguments all have defaults is a kernel too. Give those that the file also has an instance of."""
    needed = set(map(written_backward, kernels.values()))
    factories = [name for name in programs if is_factory(kernels[name]) and name not in needed]
    others = [name for name in programs if name not in factories and tiling_of(kernels[name], tiling) == tiling]
    first = {name: [(p.location, fingerprint(p)) for p in made[:1]] for name, made in programs.items() if factories}
    return {
        factory: name
        for factory, name in itertools.product(factories, others)
        if first[name] == first[factory] and len(programs[name]) >= len(programs[factory])
    }


def _run_jobs(
    jobs: Mapping[tuple[Program, str], Callable[[], Result]],
    progress: Progress | None,
    on_compiled: Callable[[str, int, int], None],
) -> dict[tuple[Program, str], Result | None]:
    names = [program.name for program, _ in jobs]
    left, compiled = Counter(names), set[str]()

    def on_end(position: int, result: Result | None) -> None:
        left[name := names[position]] -= 1
        compiled.update([name] if result else [])
        if not left[name] and name in compiled:
            on_compiled(name, list(left.values()).count(0), len(left))

    return dict(zip(jobs, attempt_all(list(jobs.values()), progress, on_end), strict=True))


def compile_program(
    program: Program, arch: str, targets: Targets, typical: Typical | None = None
) -> list[CompiledVariant]:
    variants, request = [], Request(targets.tiling)
    for planned in plan_variants(program, arch, targets.budget, explained=True, request=request, typical=typical):
        launches, contents = [], []
        for launch, source in zip(planned.entry["launches"], planned.sources, strict=True):
            python_files = planned.files if targets.lineinfo else None
            binary = compile_cuda(source, launch["symbol"], arch, targets.cuda, python_files)
            memory = {**launch["shared_memory"], "static_bytes": binary.static_shared_bytes}
            figures = {"shared_memory": memory, "registers": binary.registers, "spill_bytes": binary.spill_bytes}
            if "serialized" in binary.log:  # ptxas says so in passing, and it costs much of the speed
                figures["remarks"] = [*launch["remarks"], {"file": "", "line": 0, "text": SERIALISED}]
            launches.append(launch | figures)
            contents.append({"cu": source.encode(), "ptx": binary.ptx.encode(), "cubin": binary.cubin})
        variants.append(CompiledVariant({**planned.entry, "launches": launches}, contents))
    return variants


def describe_kernel(program: Program) -> dict[str, Any]:
    return {"name": program.name, "dialect": program.dialect, "doc": program.doc, "params": describe_params(program)}


def named_files(kernel: Mapping[str, Any], variants: Sequence[CompiledVariant]) -> CompiledKernel:
    """Files are called kernel.target.variant, with the launch's position too where there are several.

    Launches of the same code share the files of the first.
    """
    files: dict[str, bytes] = {}
    counts: Counter[str] = Counter()
    stems: dict[bytes, str] = {}
    for variant in variants:
        arch, launches = variant.entry["arch"], variant.entry["launches"]
        for position, (launch, contents) in enumerate(zip(launches, variant.contents, strict=True)):
            stem = f"{kernel['name']}.{arch}.{counts[arch]}" + (f".{position}" if len(launches) > 1 else "")
            stem = stems.setdefault(contents["cu"], stem)
            launch["files"] = {kind: f"{stem}.{kind}" for kind in contents}
            files |= {f"{stem}.{kind}": content for kind, content in contents.items()}
        counts[arch] += 1
    return CompiledKernel({**kernel, "variants": [variant.entry for variant in variants]}, files)


def _check_budget(program: Program, variants: Sequence[CompiledVariant], budget: int | None) -> None:
    needed = max(shared_bytes(variant.entry) for variant in variants)
    if budget is not None and needed > budget:
        message = f"{program.name} needs {needed} bytes of shared memory, over the budget of {budget}"
        raise CompileError(message, program.location)
