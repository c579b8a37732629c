"""From a program to its variants: the manifest's entry for each, and the CUDA source of its launches."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from tilec import ir
from tilec.build.explain import explain, explain_tiling
from tilec.build.ladder import Ladder, PlannedVariant, Specialisation, Typical
from tilec.build.symbols import Symbols
from tilec.build.variants import Usage
from tilec.canonicalize.assumptions import Assumptions
from tilec.codegen.checks import with_checked_indices
from tilec.codegen.names import identifier
from tilec.codegen.source import emit
from tilec.diagnostics import CompileError, Location
from tilec.frontend.fusing import with_explicit_fusing
from tilec.passes.sync.allocation import shared_bytes, shared_tiles
from tilec.pipeline import PASS_NAMES, Compiled, Pipeline
from tilec.runtime.cuda.parameters import MAX_PARAMETER_BYTES, parameter_bytes
from tilec.runtime.manifest.checks import with_variant_checks
from tilec.runtime.manifest.expressions import symbols_in
from tilec.targets.target import Target
from tilec.tiling.choose import ADDED, AUTO, DESCRIBED, Request
from tilec.tiling.tilings import WRITTEN, Mode


def describe_params(program: ir.Program) -> list[dict[str, Any]]:
    symbols = Symbols(program)
    return [symbols.describe(param) for param in program.params if getattr(param, "gradient_of", None) is None]


def plan_variants(
    program: ir.Program,
    arch: str,
    max_shared_bytes: int | None = None,
    sanitized: bool = False,
    explained: bool = False,
    request: Request = AUTO,
    typical: Typical | None = None,
) -> Iterator[PlannedVariant]:
    """The variants that a build makes, in the order in which a call tries them. Each is planned when it is reached."""
    ladder = ladder_of(program, Target(arch, max_shared_bytes), request.mode, sanitized, explained)
    return ladder.for_build(request, typical)


def ladder_of(
    program: ir.Program, target: Target, mode: Mode = "auto", sanitized: bool = False, explained: bool = False
) -> Ladder:
    """Every mode but `auto` promises the same bits from all its variants."""

    def specialise(symbols: Symbols, assumptions: Assumptions, target: Target) -> Specialisation:
        finish = functools.partial(_plan, symbols, target, sanitized, explained)
        pipeline = Pipeline(symbols.program, assumptions, target, finish)
        return Specialisation(symbols, pipeline, _conditions(symbols, symbols.program, pipeline.canonical))

    scalars = (var for param in program.params if isinstance(param, ir.ScalarParam) for var in param.symbols)
    _check_parameters([var.dtype.name for var in scalars], program.location)  # before any pass has spent time on them
    return Ladder(program if mode == "auto" else with_explicit_fusing(program), target, specialise)


def show(
    program: ir.Program, arch: str, after: str | None = None, mode: Mode = "auto", typical: Typical | None = None
) -> str:
    """The IR of a build's first variant: as the front end made it, or after one of `PASS_NAMES`."""
    ir.verify(program)
    if after is None:
        return str(program)
    ladder = ladder_of(program, Target(arch), mode)
    program = ladder.symbols.program
    pipeline = Pipeline(program, Assumptions.specialised(program), Target(arch), lambda compiled: compiled)
    if after in pipeline.stages[0]:
        return str(program.replace(kernels=tuple(stages[after] for stages in pipeline.stages)))
    program, compiled, *_ = pipeline.run(ladder.first_request(Request(mode), typical))
    notes = [f"# {kernel.name}: {kernel.annotations[DESCRIBED]}" for kernel in program.kernels if _is_retiled(kernel)]
    return "\n".join([*notes, str(program.replace(kernels=tuple(stages[after] for stages in compiled)))])


def _is_retiled(kernel: ir.Kernel) -> bool:
    return DESCRIBED in kernel.annotations


def _plan(symbols: Symbols, target: Target, sanitized: bool, explained: bool, compiled: Compiled) -> PlannedVariant:
    program, launches, sources = compiled.program, [], []
    files: dict[str, str] = {}
    for number, stages in enumerate(compiled.stages):
        kernel = stages[PASS_NAMES[-1]]
        kernel = with_checked_indices(kernel) if sanitized else kernel
        suffix = "_backward" * (program.direction == "backward") + f"_{number}" * (len(program.kernels) > 1)
        symbol = identifier(f"{program.name}{suffix}_kernel")
        ranking = None if ADDED in kernel.annotations else compiled.rankings[compiled.origins[number]]
        tiling = explain_tiling(kernel, ranking, compiled.request)
        source = emit(program, stages[PASS_NAMES[-2]], kernel, symbol, target, tiling["text"] * tiling["retiled"])
        launch: dict[str, Any] = _launch(kernel, symbol, source.params, symbols) | {"tiling": tiling}
        _check_parameters([argument["type"] for argument in launch["arguments"]], kernel.location or program.location)
        launches.append(explain(launch, stages) if explained else launch)
        sources.append(source.text)
        files |= source.files
    entry = {
        "arch": target.arch,
        "direction": program.direction,
        "dim": symbols.dim(),
        "tiling_mode": compiled.mode,
        "contracts": program.contracts,
        **_conditions(symbols, program, [stages[PASS_NAMES[-1]] for stages in compiled.stages]),
        "gradients": symbols.gradients(),
        **({"apart": [[first.name, second.name] for first, second in program.apart]} if program.apart else {}),
        "launches": launches,
    }
    if any(ranking.choice != WRITTEN for ranking in compiled.rankings):
        entry["requires"] = _needed([*entry["requires"], *_limits(entry, symbols)], set())
    usage = Usage.of([stages[PASS_NAMES[-2]] for stages in compiled.stages])
    return PlannedVariant(entry, sources, files, usage, tuple(ranking.choice for ranking in compiled.rankings))


def _limits(entry: dict[str, Any], symbols: Symbols) -> Iterator[Any]:
    """A call that is beyond a tiling's grids, integers or workspaces is no error: the written tiling may serve it."""
    checked = with_variant_checks(entry, [symbols.describe(param) for param in symbols.program.params])
    conditions = (check["condition"] for part in (checked, *checked["launches"]) for check in part["checks"])
    return (condition for condition in conditions if any(symbols_in(condition)))


def _conditions(symbols: Symbols, program: ir.Program, kernels: Iterable[ir.Kernel]) -> dict[str, Any]:
    """A variant's `requires`, and the `workspaces` that they may speak of."""
    needs = [need for kernel in kernels for need in kernel.requires]
    requires = _needed(map(symbols.expression, needs), {buffer.name for buffer in program.workspaces})
    return {"requires": requires, "workspaces": [symbols.describe_workspace(buffer) for buffer in program.workspaces]}


def _needed(conditions: Iterable[Any], workspaces: set[str]) -> list[Any]:
    """Each costs every call. A workspace is always aligned and apart, and one launch's `apart` may cover another's."""
    needed, aparts = {}, list[tuple[set[frozenset[str]], set[str]]]()
    for condition in conditions:
        match condition:
            case True:
                continue
            case ["==", ["%", ["address", name], _], 0] if name in workspaces:
                continue
            case ["apart", groups, written]:
                groups = [kept for group in groups if (kept := [name for name in group if name not in workspaces])]
                written = [name for name in written if name not in workspaces]
                condition, sets = ["apart", groups, written], set(map(frozenset, groups))
                if len(groups) < 2 or not written or any(sets <= a and {*written} <= b for a, b in aparts):
                    continue
                aparts.append((sets, {*written}))
        needed[repr(condition)] = condition
    return list(needed.values())


def _check_parameters(types: list[str], location: Location | None) -> None:
    if (size := parameter_bytes(types)) > MAX_PARAMETER_BYTES:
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
        **({"cooperative": True} if kernel.is_cooperative else {}),
        "arguments": [argument(param) for param in params],
        "tensor_maps": [_tensor_map(item, symbols) for item in maps],
        "shared_memory": {
            "declared_bytes": kernel.declared_bytes,
            "dynamic_bytes": shared_bytes(kernel.body),
            "buffers": buffers,
        },
    }


def _tensor_map(item: ir.TensorMap, symbols: Symbols) -> dict[str, Any]:
    entry = {"array": item.buffer.name, "box": list(item.box), "swizzle": item.swizzle}
    declared = (param.buffer for param in symbols.program.params if isinstance(param, ir.ArrayParam))
    shapes = {array.name: [*map(symbols.expression, array.shape)] for array in declared}
    if (shape := [*map(symbols.expression, item.buffer.shape)]) != shapes.get(item.buffer.name):
        entry["shape"] = shape
    if len(shape) != len(shapes.get(item.buffer.name, ())):
        entry["strides"] = [*map(symbols.expression, item.buffer.strides)]
    return entry | {"adds": item.buffer.dtype.name} if item.adds else entry
