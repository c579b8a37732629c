"""Views that run-time control flow chooses. The name gets a copy, so a kernel that could tell is refused.

    row = t[0] if flag else t[1]      `row` stands for a part of `t`
    row[0] = 1.0                      `t` is now stale
    wp.tile_store(out, t)             an error

Tiles are compared as wholes, and each loop is taken to make a pass.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from tilec import ir
from tilec.diagnostics import UnsupportedError


class _State(NamedTuple):
    links: frozenset[tuple[ir.Buffer, ir.Buffer]] = frozenset()  # a copy, and the tile that it stands for a view of
    stale: frozenset[tuple[ir.Buffer, int]] = frozenset()  # a tile, and the line of a write that it has missed

    def merged(self, other: _State) -> _State:
        return _State(self.links | other.links, self.stale | other.stale)

    def without(self, buffers: set[ir.Buffer]) -> _State:
        links = frozenset(link for link in self.links if buffers.isdisjoint(link))
        return _State(links, frozenset(entry for entry in self.stale if entry[0] not in buffers))

    def originals(self, buffers: set[ir.Buffer]) -> set[ir.Buffer]:
        return {original for copy, original in self.links if copy in buffers}


def refuse_stale_reads(body: ir.Block, namings: Mapping[ir.Op, bool]) -> None:
    """`namings` has the ops that copy a tile for a name, and whether that tile is a view."""

    def after_block(block: ir.Block, state: _State) -> _State:
        for op in block:
            state = after(op, state)
        return state

    def after(op: ir.Op, state: _State) -> _State:
        if isinstance(op, ir.Alloc):
            return state.without({op.buffer})
        if op in namings:
            return _after_naming(op, state, namings[op])
        state = _after_accesses(op, state)
        if isinstance(op, ir.If):
            return after_block(op.then, state).merged(after_block(op.otherwise, state))
        for block in op.blocks:
            state = after_block(block, state)
            while isinstance(op, ir.For | ir.While) and (later := state.merged(after_block(block, state))) != state:
                state = later
        return state

    if any(namings.values()):
        after_block(body, _State())


def _after_naming(op: ir.Op, state: _State, is_view: bool) -> _State:
    sources, targets = _read_and_written(op, op.accesses(), state)
    originals = (state.originals(sources) | (sources if is_view else set())) - targets
    return state.without(targets).merged(_State(frozenset((copy, tile) for copy in targets for tile in originals)))


def _after_accesses(op: ir.Op, state: _State) -> _State:
    _, written = _read_and_written(op, op.own_accesses(), state)
    changed = written | state.originals(written)
    behind = (changed | {copy for copy, original in state.links if original in changed}) - written
    line = op.location.line if op.location else 0
    return state.merged(_State(stale=frozenset((buffer, line) for buffer in behind)))


def _read_and_written(op: ir.Op, accesses: list[ir.Access], state: _State) -> tuple[set[ir.Buffer], set[ir.Buffer]]:
    tiles = [access for access in accesses if access.buffer.scope in (ir.Scope.FRAGMENT, ir.Scope.SHARED)]
    read = {access.buffer for access in tiles if access.reads}
    if lines := [line for buffer, line in state.stale if buffer in read]:
        raise UnsupportedError(
            f"a view that is chosen at run time is a copy, so this would miss the write at line {min(lines)}",
            op.location,
            hint="choose the index and then take the view, as in t[wp.where(flag, 0, 1)]",
        )
    return read, {access.buffer for access in tiles if access.writes}
