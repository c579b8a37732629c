"""From a program to its variants: the manifest's entry for each, and the CUDA source of its launches."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tilec import ir
from tilec.build.explain import explain
from tilec.build.symbols import Symbols
from tilec.build.variants import Between, Usage, in_place
from tilec.canonicalize.assumptions import FALLBACK, Assumptions
from tilec.codegen.checks import with_checked_indices
from tilec.codegen.names import identifier
from tilec.codegen.source import emit
from tilec.diagnostics import CompileError, Location
from tilec.passes.sync.allocation import SharedMemoryError, shared_bytes, shared_tiles
from tilec.pipeline import PASS_NAMES, run_pipeline
from tilec.runtime.cuda.parameters import MAX_PARAMETER_BYTES, parameter_bytes
from tilec.targets.target import Target


@dataclass(frozen=True, eq=False)
class PlannedVariant:
    entry: dict[str, Any]  # as in the manifest, less what only NVRTC can tell
    sources: list[str]  # of each launch
    files: dict[str, str]  # the path of each Python file that the sources quote, by base name
    usage: Usage


def describe_params(program: ir.Program) -> list[dict[str, Any]]:
    symbols = Symbols(program)
    return [symbols.describe(param) for param in program.params if getattr(param, "gradient_of", None) is None]


def plan_variants(
    program: ir.Program, arch: str, max_shared_bytes: int | None = None, explained: bool = False
) -> Iterator[PlannedVariant]:
    """The variants that a build makes, fastest first. Each is planned when it is reached."""
    return Planner(program, Target(arch, max_shared_bytes), explained=explained).ladder(in_place)


class Planner:
    """Plans the variants of one program for one target, each of them once."""

    def __init__(self, program: ir.Program, target: Target, sanitized: bool = False, explained: bool = False) -> None:
        self._program, self._options = program, (target, sanitized, explained)
        self._symbols = functools.cache(_verified_symbols)
        self._planned: dict[tuple[Symbols, Assumptions], list[PlannedVariant]] = {}
        self._lock = threading.RLock()

    def ladder(self, between: Between) -> Iterator[PlannedVariant]:
        """The specialised variant; and if that requires anything, those that `between` asks for, and the fallback."""
        symbols = self._symbols(self._program)
        if isinstance(self._program, ir.Conditional):
            yield from self._variant(symbols, Assumptions.specialised(symbols.program), is_optional=True)
            symbols = self._symbols(self._program.otherwise)
        assumptions = Assumptions.specialised(symbols.program)
        (specialised,) = self._variant(symbols, assumptions)
        yield specialised
        if specialised.entry["requires"] and assumptions != FALLBACK:
            for weaker in between(symbols, specialised.usage):
                yield from self._variant(symbols, weaker, is_optional=True)
            yield from self._variant(symbols, FALLBACK)

    def _variant(self, symbols: Symbols, assumptions: Assumptions, is_optional: bool = False) -> list[PlannedVariant]:
        """An optional variant is only a quicker way, so there is none if it doesn't fit in shared memory."""
        with self._lock:
            if (key := (symbols, assumptions)) not in self._planned:
                try:
                    self._planned[key] = [_plan(symbols, assumptions, *self._options)]
                except SharedMemoryError:
                    if not is_optional:
                        raise
                    self._planned[key] = []
            return self._planned[key]


def _verified_symbols(program: ir.Program) -> Symbols:
    ir.verify(program)
    return Symbols(program)


def show(program: ir.Program, arch: str, after: str | None = None) -> str:
    """The IR of the specialised variant: as the front end made it, or after one of `PASS_NAMES`."""
    ir.verify(program)
    if after is not None:
        assert after in PASS_NAMES
        compiled = run_pipeline(program, Assumptions.specialised(program), Target(arch))
        program = program.replace(kernels=tuple(stages[after] for stages in compiled))
    return str(program)


def _plan(
    symbols: Symbols, assumptions: Assumptions, target: Target, sanitized: bool, explained: bool
) -> PlannedVariant:
    program, launches, sources = symbols.program, [], []
    requires = [symbols.expression(program.only_if)] if isinstance(program, ir.Conditional) else []
    files: dict[str, str] = {}
    compiled = run_pipeline(program, assumptions, target)
    for number, stages in enumerate(compiled):
        kernel = stages[PASS_NAMES[-1]]
        kernel = with_checked_indices(kernel) if sanitized else kernel
        requires += map(symbols.expression, kernel.requires)
        suffix = "_backward" * (program.direction == "backward") + f"_{number}" * (len(program.kernels) > 1)
        symbol = identifier(f"{program.name}{suffix}_kernel")
        source = emit(program, stages[PASS_NAMES[-2]], kernel, symbol, target)
        launch = _launch(kernel, symbol, source.params, symbols)
        _check_parameters(launch, kernel.location or program.location)
        launches.append(explain(launch, stages) if explained else launch)
        sources.append(source.text)
        files |= source.files
    entry = {
        "arch": target.arch,
        "direction": program.direction,
        "dim": symbols.dim(),
        "requires": list({repr(need): need for need in requires if need is not True}.values()),
        "gradients": symbols.gradients(),
        **({"apart": [[first.name, second.name] for first, second in program.apart]} if program.apart else {}),
        "workspaces": [symbols.describe_workspace(buffer) for buffer in program.workspaces],
        "launches": launches,
    }
    return PlannedVariant(entry, sources, files, Usage.of([stages[PASS_NAMES[-2]] for stages in compiled]))


def _check_parameters(launch: dict[str, Any], location: Location | None) -> None:
    if (size := parameter_bytes([argument["type"] for argument in launch["arguments"]])) > MAX_PARAMETER_BYTES:
        message = f"this kernel's parameters take {size:,} bytes, and CUDA's limit is {MAX_PARAMETER_BYTES:,}"
        raise CompileError(message, location, hint="pass the large vectors, matrices or structs in arrays")


def _launch(kernel: ir.Kernel, symbol: str, params: list[Any], symbols: Symbols) -> dict[str, Any]:
    maps = [param for param in params if isinstance(param, ir.TensorMap)]

    def argument(param: Any) -> dict[str, Any]:
        if isinstance(param, ir.TensorMap):
            return {"type": "tensor_map", "value": maps.index(param)}
        if isinstance(param, ir.Buffer):
            return {"type": "pointer", "value": ["address", param.name]}
        return {"type": param.dtype.name, "value": symbols.expression(param)}

    buffers = [
        {
            "name": tile.name,
            "line": tile.location.line if tile.location else 0,
            "offset": tile.offset,
            "bytes": tile.bytes,
        }
        for tile in shared_tiles(kernel.body)
    ]
    return {
        "symbol": symbol,
        "grid": [*map(symbols.expression, kernel.grid), 1, 1, 1][:3],
        "block_dim": kernel.asked_block_dim or kernel.block_dim,
        "threads": kernel.threads,
        "starts_early": kernel.is_dependent_launch,
        "arguments": [argument(param) for param in params],
        "tensor_maps": [_tensor_map(item) for item in maps],
        "shared_memory": {
            "declared_bytes": kernel.declared_bytes,
            "dynamic_bytes": shared_bytes(kernel.body),
            "buffers": buffers,
        },
    }


def _tensor_map(item: ir.TensorMap) -> dict[str, Any]:
    entry = {"array": item.buffer.name, "box": list(item.box), "swizzle": item.swizzle}
    return entry | {"adds": item.buffer.dtype.name} if item.adds else entry
