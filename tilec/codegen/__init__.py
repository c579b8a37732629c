"""From a lowered kernel to the text of its .cu file, through `templates/kernel.cu.j2`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cache

import jinja2

from tilec import ir
from tilec.codegen.names import Names
from tilec.codegen.statements import Statements, comment, wrapped
from tilec.toolchain.paths import TEMPLATES


@dataclass(frozen=True)
class Source:
    text: str
    params: list[ir.Buffer | ir.Var | ir.TensorMap]
    files: dict[str, str]  # the path of each Python file that the comments quote, by base name


def emit(kernel: ir.Kernel, symbol: str, notes: list[str], written: set[str], generation: str) -> Source:
    """`written` names the arrays that the kernel stores to; `notes` become the file's opening comment."""
    names = Names()
    names.fix(ir.GRID_SIZE, "int(gridDim.x)")
    for index in ir.BLOCK_INDEX:
        names.fix(index, f"int({index.name})")

    params = _params(kernel)
    restricted = set() if kernel.starts_early else _restricted(kernel, written)
    declarations, body = [_declare(param, names, written, restricted) for param in params], kernel.body
    thread = names.declare(ir.THREAD, "thread") if ir.THREAD in ir.find(body, ir.Var) else None
    statements = Statements(names)
    lines = [part for line in statements.block(body) for part in wrapped(line)]
    definitions = (
        op.effects.definition.format(*(statements.text(argument).removeprefix("tc::") for argument in op.template))
        for op in ir.find(body, ir.Intrinsic)
        if op.effects.definition
    )
    text = _template().render(
        notes=[comment(note) for note in notes],
        definitions=list(dict.fromkeys(definitions)),
        launch_bounds=[kernel.threads, *([kernel.schedule.blocks_per_sm] if kernel.schedule.blocks_per_sm else [])],
        is_paired=kernel.schedule.is_clustered,
        symbol=symbol,
        generation=generation,
        params=declarations,
        thread=thread,
        lines=lines,
    )
    return Source(text, params, statements.files)


@cache
def _template() -> jinja2.Template:
    loader = jinja2.FileSystemLoader(TEMPLATES)
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    return environment.get_template("kernel.cu.j2")


def _params(kernel: ir.Kernel) -> list[ir.Buffer | ir.Var | ir.TensorMap]:
    """What the body uses and does not define: tensor maps, then arrays, then numbers."""
    known: set[ir.Leaf] = {ir.THREAD, ir.GRID_SIZE, *ir.BLOCK_INDEX, *ir.defined_in(kernel.body)}
    buffers = dict.fromkeys(view.buffer for view in ir.find(kernel.body, ir.View))
    arrays = [buffer for buffer in buffers if buffer.scope is ir.Scope.GLOBAL and not buffer.absolute]
    variables = dict.fromkeys(ir.find((tuple(array.strides for array in arrays), kernel.body), ir.Var))
    return [
        *dict.fromkeys(ir.find(kernel.body, ir.TensorMap)),
        *arrays,
        *(var for var in variables if var not in known),
    ]


def _restricted(kernel: ir.Kernel, written: set[str]) -> set[str]:
    """The arrays to mark `__restrict__`: those that have an alias group to themselves.

    The compiler takes that to exclude other threads too, and moves accesses across barriers. Here it would load
    `x[0]` first, so an array that is written goes unmarked wherever threads wait for each other:

        if (thread == 0) x[0] = v;  sync_block();  y[thread] = x[0];
    """
    meets = any(op.effects.orders_memory for op in ir.find(kernel.body, ir.Intrinsic))
    buffers = {access.buffer for access in ir.accesses_in(kernel.body)}
    sizes = Counter(buffer.memory for buffer in buffers)
    arrays = {buffer.name for buffer in buffers if buffer.alias_group and sizes[buffer.memory] == 1}
    return arrays - written if meets else arrays


def _declare(param: ir.Buffer | ir.Var | ir.TensorMap, names: Names, written: set[str], restricted: set[str]) -> str:
    if isinstance(param, ir.TensorMap):
        return f"const __grid_constant__ tc::TensorMap {names.declare(param, f'{param.buffer.name}_map')}"
    if isinstance(param, ir.Var):
        return f"{param.dtype.cuda} {names.declare(param, param.name)}"
    qualifier, restrict = "const " * (param.name not in written), " __restrict__" * (param.name in restricted)
    return f"{qualifier}{param.dtype.cuda}*{restrict} {names.declare(param, param.name)}"
