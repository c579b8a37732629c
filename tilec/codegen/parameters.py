"""A kernel's parameters, and which of its pointers are `const` and `__restrict__`."""

from __future__ import annotations

from collections import Counter
from typing import TypeAlias

from tilec import ir
from tilec.codegen.names import Names

Parameter: TypeAlias = ir.Buffer | ir.Var | ir.TensorMap


def parameters_of(kernel: ir.Kernel) -> list[Parameter]:
    """What the body uses and does not define: tensor maps, then arrays, then numbers."""
    known: set[ir.Leaf] = {ir.THREAD, ir.GRID_SIZE, *ir.BLOCK_INDEX, *ir.defined_in(kernel.body)}
    buffers = dict.fromkeys(view.buffer for view in ir.find(kernel.body, ir.View))
    buffers |= {arg: None for op in ir.find(kernel.body, ir.Invoke) for arg in op.args if isinstance(arg, ir.Buffer)}
    arrays = [buffer for buffer in buffers if buffer.scope is ir.Scope.GLOBAL and not buffer.absolute]
    variables = dict.fromkeys(ir.find((tuple(array.strides for array in arrays), kernel.body), ir.Var))
    maps = dict.fromkeys(ir.find(kernel.body, ir.TensorMap))
    return [*maps, *arrays, *(var for var in variables if var not in known)]


def declarations(params: list[Parameter], kernel: ir.Kernel, names: Names) -> list[str]:
    accesses = [access for access in ir.accesses_in(kernel.body) if access.buffer.scope is ir.Scope.GLOBAL]
    written = {access.buffer for access in accesses if access.writes}
    restricted = _restricted(kernel, {access.buffer for access in accesses}, written)

    def declare(param: Parameter) -> str:
        if isinstance(param, ir.TensorMap):
            return f"const __grid_constant__ tc::TensorMap {names.declare(param, f'{param.buffer.name}_map')}"
        if isinstance(param, ir.Var):
            return f"{param.dtype.cuda} {names.declare(param, param.name)}"
        qualifier, restrict = "const " * (param not in written), " __restrict__" * (param in restricted)
        return f"{qualifier}{param.dtype.cuda}*{restrict} {names.declare(param, param.name)}"

    return [declare(param) for param in params]


def _restricted(kernel: ir.Kernel, arrays: set[ir.Buffer], written: set[ir.Buffer]) -> set[ir.Buffer]:
    """The arrays to mark `__restrict__`: those that have an alias group to themselves.

    The compiler takes that to exclude other threads too, and moves accesses across barriers. Here it would load
    `x[0]` first, so an array that is written goes unmarked wherever threads wait for each other:

        if (thread == 0) x[0] = v;  sync_block();  y[thread] = x[0];
    """
    if kernel.is_dependent_launch:  # the kernel before it may still be writing any of them
        return set()
    calls = ir.find(kernel.body, ir.Foreign)
    if any(op.takes_words for op in calls):  # which may be addresses in any of them
        return set()
    sizes = Counter(array.memory for array in arrays)
    alone = {array for array in arrays if array.alias_group and sizes[array.memory] == 1}
    alone -= {access.buffer for op in calls for access in op.pointed_at}
    return alone - written if any(op.effects.orders_memory for op in ir.find(kernel.body, ir.Intrinsic)) else alone
