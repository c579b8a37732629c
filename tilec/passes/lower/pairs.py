"""Round to 16 bits two values at a time, which the hardware does in one instruction."""

from __future__ import annotations

from typing import Any

from tilec.ir import Block, Call, Const, For, Intrinsic, Scope, Store, View, bf16, const, f16, f32, rewrite, substitute
from tilec.ir.linear import Linear
from tilec.ir.thread_ops import Address


def round_in_pairs(block: Block) -> Block:
    """
    for i in range(64)                      for i in range(0, 64, 2)
      p[i] = float16(s[i] * r)      =>        tc::round_pair(&p[i], s[i] * r, s[i + 1] * r)
    """
    return rewrite(block, _paired)


def _paired(loop: Any) -> Any:
    match loop:
        case For(var, Const(0), Const(count), Const(1), (Store(View(array, _, (index,)), Call("cast", (value,))),)):
            narrows = array.dtype in (f16, bf16) and value.dtype is f32 and array.scope is Scope.LOCAL
            is_read = any(access.reads and access.buffer is array for access in loop.accesses())
            if narrows and not is_read and count % 2 == 0 and Linear.of(index) == Linear.of(var):
                operands = Address(array[index]), value, substitute(value, {var: var + 1})
                pair = Intrinsic("tc::round_pair", operands, location=loop.body[0].location)
                return loop.replace(step=const(2), body=(pair,))
    return loop
