"""Tiles and views that run-time control flow chooses. The name gets a copy, so a kernel that could tell is refused.

    row = t[0] if flag else t[1]      `row` stands for a part of `t`
    row[0] = 1.0                      `t` is now stale
    wp.tile_store(out, t)             an error

So it is with a tile parameter after `if flag: t = t * 2.0`, which may still be the caller's tile.
Tiles are compared as wholes, and a loop may have no iteration unless its bounds are constants.
"""

from __future__ import annotations

from typing import NamedTuple

from tilec import ir
from tilec.diagnostics import UnsupportedError
from tilec.warp.language.values.trace import Naming, Trace


class _Link(NamedTuple):
    copy: ir.Buffer
    original: ir.Buffer  # that it stands for
    meaning: Naming


class _State(NamedTuple):
    links: frozenset[_Link] = frozenset()
    stale: frozenset[tuple[ir.Buffer, int]] = frozenset()  # a tile, and the line of a write that it has missed

    def merged(self, other: _State) -> _State:
        return _State(self.links | other.links, self.stale | other.stale)

    def without(self, buffers: set[ir.Buffer]) -> _State:
        links = frozenset(link for link in self.links if buffers.isdisjoint(link[:2]))
        return _State(links, frozenset(entry for entry in self.stale if entry[0] not in buffers))

    def named(self, buffers: set[ir.Buffer]) -> _State:
        """`b = a` is a copy, so what only stood for `a` is its own from here on."""
        kept = (link for link in self.links if link.copy not in buffers or link.meaning is Naming.VIEW)
        return self._replace(links=frozenset(kept))

    def originals(self, buffers: set[ir.Buffer]) -> set[ir.Buffer]:
        return {link.original for link in self.links if link.copy in buffers}


def refuse_stale_reads(body: ir.Block, launch: Trace) -> None:
    namings = launch.namings

    def after_block(block: ir.Block, state: _State) -> _State:
        for op in block:
            state = after(op, state)
            if op in launch.adoptions:
                state = state.named(launch.adoptions[op])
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
            state = after_block(block, state) if _surely_runs(op) else state
            while isinstance(op, ir.For | ir.While) and (later := state.merged(after_block(block, state))) != state:
                state = later
        return state

    if any(namings.values()):
        after_block(body, _State())


def _surely_runs(op: ir.Op) -> bool:
    if isinstance(op, ir.For):
        start, stop, step = bounds = [ir.constant_of(bound) for bound in (op.start, op.stop, op.step)]
        return None not in bounds and bool(range(start, stop, step))
    return not isinstance(op, ir.While)


def _after_naming(op: ir.Op, state: _State, meaning: Naming) -> _State:
    sources, targets = _read_and_written(op, op.accesses(), state)
    inherited = [link for link in state.links if link.copy in sources and (meaning or link.meaning is Naming.VIEW)]
    originals = {(link.original, max(meaning, link.meaning)) for link in inherited}
    originals |= {(source, meaning) for source in sources if meaning}
    links = (_Link(copy, tile, kind) for copy in targets for tile, kind in originals if tile not in targets)
    return state.without(targets).merged(_State(frozenset(links)))


def _after_accesses(op: ir.Op, state: _State) -> _State:
    _, written = _read_and_written(op, op.own_accesses(), state)
    changed = written | state.originals(written)
    behind = (changed | {link.copy for link in state.links if link.original in changed}) - written
    line = op.location.line if op.location else 0
    return state.merged(_State(stale=frozenset((buffer, line) for buffer in behind)))


def _read_and_written(op: ir.Op, accesses: list[ir.Access], state: _State) -> tuple[set[ir.Buffer], set[ir.Buffer]]:
    tiles = [access for access in accesses if access.buffer.scope in (ir.Scope.FRAGMENT, ir.Scope.SHARED)]
    read = {access.buffer for access in tiles if access.reads}
    if lines := [line for buffer, line in state.stale if buffer in read]:
        raise UnsupportedError(
            f"a tile or a view that is chosen at run time is a copy, so this would miss the write at line {min(lines)}",
            op.location,
            hint="to keep one tile, change it in place with wp.tile_assign; to have two, give the second a new name; "
            "for a view, choose the index first, as in t[wp.where(flag, 0, 1)]",
        )
    return read, {access.buffer for access in tiles if access.writes}
