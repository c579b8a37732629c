"""Printing and assertions."""

from __future__ import annotations

import math
from typing import Any

from tilec import ir
from tilec.frontend import current
from tilec.frontend.values import printf_conversion
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.scalars import as_ir, truth
from tilec.tilelang.language.values.tensors import Region, Tensor, region_of
from tilec.tilelang.language.values.trace import builder, in_parallel, launch

GROUP = "Debugging"


def _print_line(message: str, text: str, *values: ir.Expr) -> None:
    blocks = launch("T.print").blocks
    where = f"block ({', '.join(['%d'] * len(blocks))}), thread %d"
    line = ": ".join(part for part in (where, message.replace("%", "%%"), text) if part)
    builder().emit(ir.Print(line + "\n", (*blocks, ir.THREAD, *values)))


@builtin(GROUP, name="print")
def print_value(obj: Any = None, msg: str = "", warp_group_id: int = 0, warp_id: int = 0) -> None:
    """Print a scalar from each thread that gets here, or each element of a tile once."""
    if isinstance(obj, str):
        obj, msg = None, obj
    if obj is None:
        return _print_line(msg, "")
    if not isinstance(obj, Tensor | Region):
        return _print_line(msg, printf_conversion(as_ir(obj).dtype), as_ir(obj))
    region, build = region_of(obj, "what is printed"), builder()
    is_private = region.scope is ir.Scope.LOCAL or in_parallel()
    name, count = region.name.replace("%", "%%"), math.prod(map(ir.as_expr, region.squeezed), start=ir.as_expr(1))
    with build.when(ir.TRUE if is_private else ir.call("eq", ir.THREAD, 0)), build.loop(count) as flat:
        indices = region.at(ir.unflatten(flat, region.squeezed))
        at = ", ".join(printf_conversion(index.dtype) for index in indices)
        text = f"{name}[{at}] = {printf_conversion(region.dtype.stored)}"
        _print_line(msg, text, *indices, region.tensor.load(indices))


@builtin(GROUP)
def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    """End the launch with an error, and print the message, unless the condition holds."""
    builder()
    current().dialect.assertion(truth(condition), msg)


@builtin(GROUP)
def assume(condition: Any) -> None:
    """A promise, on which tilec does not rely."""
    truth(condition)


@builtin(GROUP)
def evaluate(value: Any) -> None:
    """Evaluate for the side effects, as any expression statement does."""
