"""Check that IR is well formed: each op by its own rules, and each name defined once and used within its scope."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tilec.diagnostics import InternalError, Location
from tilec.ir.expr import THREAD, Var
from tilec.ir.memory import AXES, Buffer
from tilec.ir.node import Leaf, Node, find
from tilec.ir.ops import Block, Op
from tilec.ir.program import Program
from tilec.ir.thread_ops import GRID_SIZE, REGISTER
from tilec.ir.tile_ops import Combiner


def verify(program: Program) -> None:
    symbols = launch_symbols(program)
    for kernel in program.kernels:
        _Scopes(symbols).uses(kernel.grid, kernel.location)
        verify_block(kernel.body, [*symbols, *kernel.blocks])


def launch_symbols(program: Program) -> list[Leaf]:
    """The buffers and variables that come from the launcher."""
    leaves = find((program.params, program.workspaces, program.dim or ()), Leaf)
    sizes = tuple((leaf.shape, leaf.strides) for leaf in leaves if isinstance(leaf, Buffer))
    return list(dict.fromkeys([*leaves, *find(sizes, Var)]))


def verify_block(block: Block, outside: Iterable[Leaf]) -> None:
    _Scopes([THREAD, REGISTER, GRID_SIZE, *AXES, *outside]).block(block)


class _Scopes:
    def __init__(self, outside: Iterable[Leaf]) -> None:
        self.visible = set(outside)
        self.seen = set(self.visible)

    def block(self, block: Block, results: Any = ()) -> None:
        defined: list[Leaf] = []
        for op in block:
            defined += self.op(op)
        self.uses(results, None)
        self.visible.difference_update(defined)

    def op(self, op: Op) -> list[Leaf]:
        """Check an op, and return what it makes visible to the rest of its block."""
        op.check()
        self.uses(op.operands, op.location)
        for leaf in op.defined:
            op.require(leaf not in self.seen, f"`{leaf}` is defined twice")
        self.visible.update(op.defined)
        self.seen.update(op.defined)
        if not op.blocks:
            return op.defined
        for block in op.blocks:
            self.block(block)
        self.visible.difference_update(op.defined)
        return []

    def uses(self, item: Any, location: Location | None) -> None:
        if isinstance(item, Combiner):
            _Scopes([*self.visible, *item.defined]).block(item.body, item.results)
        elif isinstance(item, Leaf):
            if item not in self.visible and not (isinstance(item, Buffer) and item.absolute):
                raise InternalError(f"`{item}` is used outside its scope", location)
        elif isinstance(item, Node | tuple):
            for part in item if isinstance(item, tuple) else item.parts().values():
                self.uses(part, location)
