"""Do without the float32 workspace of a 16-bit gradient, where a tiling leaves each element only one addition.

    sums = 0
    block i, k:  sums[i, k] += total            =>      block i, k:  d_a[i, k] += float16(total)
    d_a += float16(sums)

Both round the same float32 total once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilec import ir
from tilec.analysis.boxes import VECTOR_BYTES
from tilec.autodiff.narrow import additions
from tilec.canonicalize.assumptions import Apart
from tilec.tiling.nests import is_array

Groups = list[list[ir.Kernel]]  # the kernels that stand for each written one


def without_spare_sums(program: ir.Program, written: Sequence[ir.Kernel], groups: Groups) -> Groups:
    """For the program's canonical kernels and their tilings. The kernels around such a workspace leave empty groups."""
    symbols, groups = set(ir.launch_symbols(program)), list(groups)
    for sums, gradient in program.sums:
        users = [at for at, kernel in enumerate(written) if sums.name in _arrays(kernel.body)]
        if len(users) != 3 or groups[users[1]] == [written[users[1]]]:
            continue
        clearing, adding, rounding = users
        own, scratch = _arrays(written[rounding].body)[gradient.name], {array.name for array in program.workspaces}
        between = _arrays(tuple(kernel.body for kernel in written[adding:rounding]))
        others = tuple(array for name, array in between.items() if name not in scratch)
        is_apart = all(array.memory != own.memory for array in others)
        if is_apart and own.alignment == VECTOR_BYTES and _adds_once(groups[adding], sums, symbols):
            needs = (*written[rounding].requires, Apart(((own,), others), (own,)))
            groups[adding] = [_moved(kernel, sums, own, needs) for kernel in groups[adding]]
            groups[clearing], groups[rounding] = [], []
    return groups


def without_unused_sums(program: ir.Program) -> ir.Program:
    used = _arrays(tuple(kernel.body for kernel in program.kernels)) if program.sums else {}
    spare = [sums for sums, _ in program.sums if sums.name not in used]
    return program.replace(workspaces=tuple(array for array in program.workspaces if array not in spare))


def _arrays(tree: Any) -> dict[str, ir.Buffer]:
    return {array.name: array for array in ir.find(tree, ir.Buffer) if is_array(array)}


def _adds_once(kernels: Sequence[ir.Kernel], sums: ir.Buffer, symbols: set[ir.Leaf]) -> bool:
    uses = (op for kernel in kernels for op in ir.ops_in(kernel.body) if sums.name in _arrays(op.operands))
    are_additions = all(isinstance(op, ir.Atomic) and op.kind == "add" and op.result is None for op in uses)
    return are_additions and additions(kernels, sums, symbols) == ir.const(1, ir.i64)


def _moved(kernel: ir.Kernel, sums: ir.Buffer, gradient: ir.Buffer, needs: tuple[ir.Expr, ...]) -> ir.Kernel:
    def move(op: Any) -> Any:
        if not isinstance(op, ir.Atomic) or op.target.buffer.name != sums.name:
            return op
        clipped = gradient.replace(shape=op.target.buffer.shape)
        target = op.target.replace(buffer=clipped, padding=ir.const(0, gradient.dtype))
        return op.replace(target=target, values=(ir.cast(op.values[0], gradient.dtype),))

    def forget(node: Any) -> Any:
        return [] if isinstance(node, ir.Buffer) and node.name == sums.name else node

    requires = (ir.rewrite(need, forget) if isinstance(need, Apart) else need for need in (*kernel.requires, *needs))
    kept = tuple(need for need in requires if sums.name not in _arrays(need))
    return kernel.replace(body=ir.rewrite_ops(kernel.body, move), requires=kept)
