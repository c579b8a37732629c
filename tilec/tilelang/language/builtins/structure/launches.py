"""`with T.Kernel(...)`: open a launch, and at its end make a kernel of what was emitted."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError, UnsupportedError
from tilec.frontend import current
from tilec.targets.target import MAX_THREADS
from tilec.tilelang.language.builtins.foreign import import_source
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.syntax.control import ControlFlow
from tilec.tilelang.language.syntax.scoping import Plan, end_bindings
from tilec.tilelang.language.values.effects import without_repeated
from tilec.tilelang.language.values.parameters import Argument
from tilec.tilelang.language.values.scalars import as_constant, as_index, show_shape, wrap
from tilec.tilelang.language.values.trace import Launch, ReachedKernel, builder, trace
from tilec.tilelang.lowering.empties import without_empty_ops
from tilec.tilelang.lowering.folds import gather_folds
from tilec.tilelang.lowering.fragments import lengthen_fragments, settle_thread_stores
from tilec.tilelang.lowering.grid_folds import settle_grid_folds
from tilec.tilelang.lowering.saturation import with_saturating_casts
from tilec.tilelang.lowering.schedules import apply_schedule
from tilec.tilelang.lowering.threads.clusters import form_clusters
from tilec.tilelang.lowering.threads.exits import without_exits
from tilec.tilelang.lowering.threads.flags import with_flags_by_element
from tilec.tilelang.lowering.threads.groups import share_with_the_block
from tilec.tilelang.lowering.threads.layouts import honour_layouts, pin_draws
from tilec.tilelang.lowering.threads.roles import form_roles
from tilec.tilelang.lowering.threads.shares import refuse_shares
from tilec.tilelang.lowering.threads.waits import settle_copy_groups, without_idle_waits

GROUP = "Launches"


@builtin(GROUP, name="Kernel")
@contextmanager
def kernel(
    *blocks: Any, threads: Any = None, name: str | None = None, cluster_dims: Any = None, **unsupported: Any
) -> Iterator[Any]:
    """Launch the body on a grid of blocks, and bind the block's index along each of up to three axes."""
    state, build, frame = trace(), builder(), current().frame
    if state.is_survey:
        raise ReachedKernel
    import_source(unsupported.pop("prelude", None))
    for keyword, value in unsupported.items():
        if keyword not in ("is_cpu",):
            raise TypeError(f"Kernel() got an unexpected keyword argument '{keyword}'")
        if value:
            raise UnsupportedError(f"`{keyword}=` is not supported by tilec")
    if state.launch or len(build.blocks) > 1:
        raise CompileError("a T.Kernel can't stand inside another, or under run-time control flow")
    grid = _grid(blocks[0] if len(blocks) == 1 and isinstance(blocks[0], Sequence) else blocks)
    planned = plan().threads.get(len(state.kernels), {})
    extents = _threads([planned.get(axis, extent) for axis, extent in enumerate(_threads(threads))])
    opened = state.launch = Launch(grid, tuple(ir.Var() for _ in grid), extents)
    opened.cluster = _cluster(cluster_dims, grid)
    for index, extent in zip(opened.blocks, grid, strict=True):
        state.algebra.learn_range(index, 0, extent)
    state.algebra.learn_range(ir.THREAD, 0, math.prod(opened.threads))
    location, names = build.location, dict(frame.scope.names)
    with build.collect() as body:
        build.emit(*state.checks)
        state.checks.clear()
        yield wrap(opened.blocks[0]) if len(grid) == 1 else tuple(map(wrap, opened.blocks))
    state.launch = None
    end_bindings(frame.scope.names, names, but=Argument)
    for index, default in zip(opened.blocks, ("bx", "by", "bz"), strict=False):
        index.name = index.name if index.name.strip("_") else default
    name = name or (f"{state.name}_{len(state.kernels)}" if state.kernels else state.name)
    facts: dict[str, Any] = {"declared_bytes": opened.shared_bytes, "annotations": opened.annotations}
    made = ir.Kernel(name, grid, opened.blocks, math.prod(opened.threads), _settled(tuple(body), opened), **facts)
    made = settle_grid_folds(lengthen_fragments(made.replace(location=location, requires=tuple(opened.requires))))
    state.kernels.append(form_clusters(made, opened.cluster, opened.reaches_out))


def _settled(body: ir.Block, opened: Launch) -> ir.Block:
    """From TileLang's meaning to the IR's."""
    threads = math.prod(opened.threads)
    body = without_repeated(body, opened.is_repeated)
    body = without_exits(without_idle_waits(without_empty_ops(body)), threads, opened.agreements)
    body = _apply_annotations(settle_copy_groups(with_flags_by_element(body, opened.owners.keys())), opened)
    body = gather_folds(form_roles(apply_schedule(body), threads, opened.agreements))
    body = honour_layouts(body, threads, opened.owners)
    refuse_shares(body, opened.generator.spares.values() if opened.generator else ())
    body = with_saturating_casts(body)
    body = settle_thread_stores(share_with_the_block(body, threads), threads)
    return pin_draws(body, threads, opened.generator.state) if opened.generator else body


def plan() -> Plan:
    dialect = current().dialect
    assert isinstance(dialect, ControlFlow)
    return dialect.plan


def _grid(blocks: Sequence[Any]) -> tuple[ir.Expr, ...]:
    grid = tuple(as_index(extent, "the extent of a grid") for extent in blocks or [1])
    if len(grid) > 3:
        raise ValueError(f"a grid has at most three axes, not {len(grid)}")
    if ir.find(grid, ir.Load):
        raise CompileError("the grid is computed by the launcher, so it can't depend on a tensor's contents")
    if any((ir.constant_of(extent) or 0) < 0 for extent in grid):
        raise ValueError("the extents of a grid can't be negative")
    return grid


def _cluster(dims: Any, grid: Sequence[ir.Expr]) -> tuple[int, ...]:
    given = dims if isinstance(dims, Sequence) else [1 if dims is None else dims]
    extents = [as_constant(extent, "`cluster_dims`") for extent in given]
    if not 1 <= len(extents) <= 3 or min(extents) < 1:
        raise ValueError(f"a cluster has up to three positive extents, but `cluster_dims` is {dims}")
    padded = (*grid, ir.const(1), ir.const(1))
    if any(ir.constant_of(blocks % count) for blocks, count in zip(padded, extents, strict=False)):
        raise ValueError(f"the grid {show_shape(grid)} is not made of whole clusters of {show_shape(extents)}")
    return (*extents, 1, 1)[:3]


def _threads(threads: Any) -> tuple[int, ...]:
    given = threads if isinstance(threads, Sequence) else [128 if threads is None else threads]
    extents = tuple(as_constant(extent, "`threads`") for extent in given)
    if not 1 <= len(extents) <= 3 or min(extents) < 1 or math.prod(extents) > MAX_THREADS:
        raise ValueError(f"a block has 1 to {MAX_THREADS} threads, along up to three axes, but `threads` is {threads}")
    return (*extents, 1, 1)[:3]


def _apply_annotations(body: ir.Block, opened: Launch) -> ir.Block:
    """Safe values and layouts hold for the whole kernel, wherever in it they are stated."""

    def rule(node: ir.Node) -> ir.Node:
        if not isinstance(node, ir.View):
            return node
        view = node.replace(padding=opened.safe_values[node.buffer]) if node.buffer in opened.safe_values else node
        return opened.layouts[view.buffer](view) if view.buffer in opened.layouts else view

    return ir.rewrite(body, rule) if opened.safe_values or opened.layouts else body
