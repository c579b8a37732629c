"""Refuse a kernel that would exhaust the compiler or can't be launched. docs/limits.md lists every limit."""

from __future__ import annotations

import math

from tilec import ir
from tilec.diagnostics import CompileError, Location
from tilec.targets.target import MAX_THREADS

LARGEST_TILE = 1 << 22  # elements
LARGEST_LOOP = 1 << 26  # elements that a copy or a parallel loop covers
LARGEST_PRIVATE = 256 << 10  # bytes of one buffer in one thread; a GPU gives a thread twice that in all
MOST_UNROLLED = 1 << 16  # iterations of a nest of loops that ask the C++ compiler to unroll them


def check_limits(kernel: ir.Kernel) -> None:
    if not 1 <= (threads := kernel.asked_block_dim or kernel.block_dim) <= MAX_THREADS:
        raise CompileError(f"a block has from 1 to {MAX_THREADS} threads, not {threads}", kernel.location)
    for op in ir.ops_in(kernel.body):
        if isinstance(op, ir.Alloc):
            tile, name = op.buffer, f"`{op.buffer.name}`" if op.buffer.name else "this tile"
            _check_size(tile.size, LARGEST_TILE, f"{name} has {tile.size:,} elements", tile.location or op.location)
            private = {ir.Scope.LOCAL: tile.bytes, ir.Scope.FRAGMENT: tile.bytes // kernel.block_dim}.get(tile.scope, 0)
            if private > LARGEST_PRIVATE:
                message = f"{name} takes {private:,} bytes in each thread, and the limit is {LARGEST_PRIVATE:,}"
                raise CompileError(message, tile.location or op.location, hint="use a smaller tile, or more threads")
        elif op.collective:
            sizes = [math.prod(op.shape)] if isinstance(op, ir.Parallel) else [a.view.size for a in op.own_accesses()]
            count = max(sizes, default=0)
            _check_size(count, LARGEST_LOOP, f"this covers {count:,} elements", op.location)
    _check_unrolling(kernel.body, 1)


def _check_size(count: int, limit: int, subject: str, location: Location | None) -> None:
    if count > limit:
        hint = "work through the data in a loop over smaller tiles, or spread it over more blocks"
        raise CompileError(f"{subject}, and the limit is {limit:,}", location, hint=hint)


def _check_unrolling(block: ir.Block, copies: int) -> None:
    for op in block:
        inner_copies = copies
        if isinstance(op, ir.For) and op.annotations.get("unroll") is True:
            start, stop, step = map(ir.constant_of, (op.start, op.stop, op.step))
            inner_copies *= max(0, -((start - stop) // step)) if None not in (start, stop) and step else 1
            if inner_copies > MOST_UNROLLED:
                message = f"this loop would be unrolled {inner_copies:,} times, and the limit is {MOST_UNROLLED:,}"
                raise CompileError(message, op.location, hint="make it a run-time loop")
        for inner in op.blocks:
            _check_unrolling(inner, inner_copies)
