"""From a lowered kernel to the text of its .cu file, through `templates/kernel.cu.j2`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import jinja2

from tilec import ir
from tilec.codegen import preamble
from tilec.codegen.foreign import ForeignCalls
from tilec.codegen.names import Names
from tilec.codegen.parameters import Parameter, declarations, parameters_of
from tilec.codegen.procedures import NAMESPACE, Procedures
from tilec.codegen.statements import Statements, comment, wrapped
from tilec.passes.sync.allocation import shared_bytes
from tilec.targets.target import Target
from tilec.toolchain.paths import TEMPLATES


@dataclass(frozen=True)
class Source:
    text: str
    params: list[Parameter]
    files: dict[str, str]  # the path of each Python file that the comments quote, by base name


def emit(
    program: ir.Program, tiled: ir.Kernel, kernel: ir.Kernel, symbol: str, target: Target, tiling: str = ""
) -> Source:
    """The opening comment gives `tiling`, and describes `tiled`: the kernel before it was lowered to threads."""
    foreign, procedures = ForeignCalls(), Procedures()
    kernel = procedures.link(kernel)
    names, body, params = Names(), foreign.link(kernel.body), parameters_of(kernel)
    names.fix(ir.GRID_SIZE, "int(gridDim.x)")
    for index in ir.BLOCK_INDEX:
        names.fix(index, f"int({index.name})")
    declared = declarations(params, kernel, names)
    thread = names.declare(ir.THREAD, "thread") if ir.THREAD in ir.find(body, ir.Var) else None
    constants = preamble.constants(ir.find(body, ir.Named), names)
    statements = Statements(names, has_mma=any(op.effects.multiplies for op in ir.find(body, ir.Intrinsic)))
    lines = [part for line in statements.block(body) for part in wrapped(line)]
    definitions = (
        op.effects.definition.format(*(statements.text(argument).removeprefix("tc::") for argument in op.template))
        for op in ir.find((*(procedure.body for procedure in procedures), body), ir.Intrinsic)
        if op.effects.definition
    )
    text = _template().render(
        notes=[comment(note).rstrip() for note in preamble.notes(program, tiled, target, tiling)],
        contracts=program.contracts,
        constants=constants,
        shared_bytes=shared_bytes(body),
        shared_tiles=sorted(statements.offsets.items(), key=lambda entry: entry[1].offset),
        definitions=[*dict.fromkeys(definitions), *foreign.declarations()],
        namespace=NAMESPACE,
        procedures=list(procedures.lines(statements.files)),
        launch_bounds=[kernel.threads, *filter(None, [kernel.schedule.blocks_per_sm])],
        cluster=kernel.schedule.cluster if kernel.schedule.is_clustered else None,
        symbol=symbol,
        generation=target.generation.name,
        params=declared,
        thread=thread,
        lines=lines,
        foreign=list(foreign.definitions(statements.files)),
    )
    return Source(text, params, statements.files)


@cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(TEMPLATES)
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    return environment.get_template("kernel.cu.j2")
