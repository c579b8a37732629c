"""From a lowered kernel to the text of its .cu file, through `templates/kernel.cu.j2`."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

import jinja2

from tilec.codegen.names import Names
from tilec.codegen.statements import Statements, comment, wrapped
from tilec.ir import THREAD, Buffer, Intrinsic, Kernel, Leaf, Scope, Var, View, defined_in, find
from tilec.ir.thread_ops import BLOCK_INDEX, GRID_SIZE, TensorMap
from tilec.toolchain.paths import TEMPLATES

_ORDERS_MEMORY = re.compile(
    r"sync|fence|mbarrier|turn|^\."
)  # intrinsics; those with a dot are the methods of pipelines


@dataclass(frozen=True)
class Source:
    text: str
    params: list[Buffer | Var | TensorMap]
    files: dict[str, str]  # the path of each Python file that the comments quote, by base name


def emit(kernel: Kernel, symbol: str, notes: list[str], written: set[str], may_alias: bool, is_hopper: bool) -> Source:
    """`written` names the arrays that the kernel stores to; `notes` become the file's opening comment."""
    names = Names()
    names.fix(GRID_SIZE, "int(gridDim.x)")
    for index in BLOCK_INDEX:
        names.fix(index, f"int({index.name})")

    params = _params(kernel)
    restricted = set() if may_alias or kernel.starts_early else _restricted(kernel, written)
    declarations, body = [_declare(param, names, written, restricted) for param in params], kernel.body
    thread = names.declare(THREAD, "thread") if THREAD in find(body, Var) else None
    statements = Statements(names)
    lines = [part for line in statements.block(body) for part in wrapped(line)]
    shapes = (re.match(r"tc::hw::wgmma_\w+<tc::(\w+), (\d+)", op.function) for op in find(body, Intrinsic))
    text = _template().render(
        notes=[comment(note) for note in notes],
        wgmma_shapes=list(dict.fromkeys(shape.groups() for shape in shapes if shape)),
        launch_bounds=[kernel.threads, *([kernel.blocks_per_sm] if kernel.blocks_per_sm else [])],
        is_paired=kernel.is_paired,
        symbol=symbol,
        generation="sm_90a" if is_hopper else "sm_80",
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


def _params(kernel: Kernel) -> list[Buffer | Var | TensorMap]:
    """What the body uses and does not define: tensor maps, then arrays, then numbers."""
    known: set[Leaf] = {THREAD, GRID_SIZE, *BLOCK_INDEX, *defined_in(kernel.body)}
    buffers = dict.fromkeys(view.buffer for view in find(kernel.body, View))
    arrays = [buffer for buffer in buffers if buffer.scope is Scope.GLOBAL and not buffer.absolute]
    variables = dict.fromkeys(find((tuple(array.strides for array in arrays), kernel.body), Var))
    return [*dict.fromkeys(find(kernel.body, TensorMap)), *arrays, *(var for var in variables if var not in known)]


def _restricted(kernel: Kernel, written: set[str]) -> set[str]:
    """The arrays to mark `__restrict__`, given that none overlap.

    The compiler takes that to exclude other threads too, and moves accesses across barriers. Here it would load
    `x[0]` first, so an array that is written goes unmarked wherever threads wait for each other:

        if (thread == 0) x[0] = v;  sync_block();  y[thread] = x[0];
    """
    meets = any(_ORDERS_MEMORY.search(op.function) for op in find(kernel.body, Intrinsic))
    arrays = {view.buffer.name for view in find(kernel.body, View)}
    return arrays - written if meets else arrays


def _declare(param: Buffer | Var | TensorMap, names: Names, written: set[str], restricted: set[str]) -> str:
    if isinstance(param, TensorMap):
        return f"const __grid_constant__ tc::TensorMap {names.declare(param, f'{param.buffer.name}_map')}"
    if isinstance(param, Var):
        return f"{param.dtype.cuda} {names.declare(param, param.name)}"
    qualifier, restrict = "const " * (param.name not in written), " __restrict__" * (param.name in restricted)
    return f"{qualifier}{param.dtype.cuda}*{restrict} {names.declare(param, param.name)}"
