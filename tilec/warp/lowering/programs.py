"""Make the `Program` for one kernel, one set of types and one form of launch.

Warp numbers the grid row-major and cuts it into blocks. If the last extent equals the block size, each block is one
point of the other axes, and those coordinates are known to be the same for all of its threads:

    dim=(3, 2, 64), block_dim=64    tiled, rank 2    wp.tid() is (block index, block index, thread)
    dim=(3, 100),   block_dim=64    flat, rank 2     wp.tid() is divmod(block * 64 + thread, 100), and the
                                                     last block is partial: 20 of its threads have no work
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from types import NoneType
from typing import Any, NamedTuple

from tilec import ir
from tilec.diagnostics import Location
from tilec.frontend import Function, Stage, fault
from tilec.frontend.fusing import without_fusing
from tilec.warp.language.syntax import functions
from tilec.warp.language.syntax.dialect import Options, WarpDialect
from tilec.warp.language.values.annotations import ArrayType
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.arrays.array import ADDRESS_OF
from tilec.warp.language.values.arrays.indexed import IndexedArray, constituents
from tilec.warp.language.values.elements import positions
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.trace import Again, Trace, tracing
from tilec.warp.lowering.agreement import Checks, checks_in
from tilec.warp.lowering.block_size import best_block_size
from tilec.warp.lowering.chosen_views import refuse_stale_reads
from tilec.warp.lowering.lanes import with_even_loops, with_register_layouts
from tilec.warp.lowering.presence import emit_for_present_threads


class Form(NamedTuple):
    """All that the code depends on, of a launch's shape."""

    block_dim: int
    rank: int  # of the grid, less the axis of threads if it is tiled
    tiled: bool
    trusted: bool = False  # it is `wp.launch`: not all threads of a block need reach a tile op
    partial: bool = False  # the last block may reach past the end of the grid
    huge: bool = False  # the threads cannot be numbered in 32 bits


@dataclass(eq=False)
class Traced:
    program: ir.Program
    coordinates_used: int  # of wp.tid()
    gathers_threads: bool  # it has a wp.tile(x) of more than a constant
    gradients_taken: tuple[str, ...]  # the arrays whose gradients follow the kernel's own parameters, for wp.grad
    checks: Checks


class _Grid(NamedTuple):
    extents: tuple[ir.Expr, ...]
    blocks: tuple[ir.Var, ...]
    position: ir.Expr = ir.THREAD  # of the thread, counted from the start of some block
    live_threads: ir.Var | None = None  # how many of the block's lie within the grid, if not all may


def trace_kernel(
    function: Function, name: str, types: Mapping[str, Any], form: Form, options: Options, remembered: Any = None
) -> Traced:
    build = ir.Builder(function.location)
    dim = tuple(ir.Var(f"dim{axis}") for axis in range(form.rank))
    launch = Trace(build, form.block_dim, (), remembered=remembered or {})
    grid = (_tiled_grid if form.tiled else _flat_grid)(launch, dim, form)
    params: list[ir.ArrayParam | ir.ScalarParam] = []
    with suppress(Again), Stage(WarpDialect(options), build), tracing(launch), build.collect() as body:
        arguments = {
            parameter: _parameter(parameter, kind, function.parameter_location(parameter), params, launch)
            for parameter, kind in types.items()
        }
        if functions.call(function, arguments) is not None or function.annotations.get("return") not in (
            None,
            NoneType,
        ):
            hint = "store the result in an array"
            raise fault(TypeError, f"the kernel `{name}` cannot return a value", hint=hint, location=function.location)
    if launch.is_stale:
        return trace_kernel(function, name, types, form, options, launch.remembered)
    refuse_stale_reads(tuple(body), launch)
    if form.trusted:
        emit_for_present_threads(launch, tuple(body), grid.position, grid.live_threads)
    else:
        build.emit(*with_even_loops(tuple(body)))
    ops = with_register_layouts(_with_idle_addresses(build.finish()), form.block_dim)
    if form.tiled and (fewer := best_block_size(tuple(body), launch)) < form.block_dim:
        traced = trace_kernel(function, name, types, form._replace(block_dim=fewer), options)
        kernels = tuple(kernel.replace(asked_block_dim=form.block_dim) for kernel in traced.program.kernels)
        return replace(traced, program=traced.program.replace(kernels=kernels))
    is_dense = {param.buffer: param.dense for param in params if isinstance(param, ir.ArrayParam)}
    params += [ir.ArrayParam(gradient, dense=is_dense[buffer]) for buffer, gradient in launch.array_gradients.items()]
    kernel = ir.Kernel(
        name,
        grid.extents,
        grid.blocks,
        form.block_dim,
        ops if options.fuse_fp else without_fusing(ops),
        declared_bytes=launch.frame.declared_bytes,
        convergent=form.trusted,
        location=function.location,
        annotations={"fast_math": True} if options.fast_math else {},
    )
    program = ir.Program(name, "warp", tuple(params), (kernel,), dim, doc=function.doc, location=function.location)
    gradients = tuple(buffer.name for buffer in launch.array_gradients)
    return Traced(program, launch.coordinates_used, launch.gathers_threads, gradients, checks_in(kernel.body))


def _with_idle_addresses(body: ir.Block) -> ir.Block:
    """An array whose address is taken counts as read and written, but only as far as the kernel follows addresses."""
    calls = [op for op in ir.ops_in(body) if isinstance(op, ir.Intrinsic)]
    takers = {op for op in calls if op.function == ADDRESS_OF}
    followed = [access for access in ir.accesses_in(body) if access.buffer.absolute] if takers else []
    is_unseen = any(op.observable or isinstance(op, ir.Foreign | ir.Invoke) for op in calls)
    if not takers or is_unseen or any(access.writes for access in followed):
        return body
    row = replace(next(iter(takers)).effects, operands=(ir.Mode.READ,) if followed else ())
    return ir.rewrite_ops(body, lambda op: op.replace(declared=row) if op in takers else op)


def _tiled_grid(launch: Trace, dim: tuple[ir.Var, ...], form: Form) -> _Grid:
    blocks = tuple(ir.Var() for _ in dim)
    launch.coordinates = (*blocks, ir.THREAD)
    launch.naturals.update(blocks)
    return _Grid(dim[::-1], blocks[::-1]) if dim else _Grid((ir.const(1),), (ir.Var("block"),))


def _flat_grid(launch: Trace, dim: tuple[ir.Var, ...], form: Form) -> _Grid:
    build, block, index_type = launch.build, ir.Var("block"), ir.i64 if form.huge else ir.i32
    extents = [ir.cast(extent, index_type) for extent in dim]
    total = math.prod(extents[1:], start=extents[0])
    first = ir.cast(block, index_type) * form.block_dim
    thread: ir.Expr = ir.THREAD
    live_threads = ir.Var("live_threads") if form.partial else None
    if live_threads is not None:
        build.emit(ir.Let(live_threads, ir.cast(ir.call("min", total - first, form.block_dim), ir.i32)))
        thread = ir.call("min", thread, live_threads - 1)
    position = build.let(first + thread, "position" if len(dim) > 1 else "")
    launch.coordinates = [build.let(ir.cast(index, ir.i32)) for index in ir.unflatten(position, extents)]
    launch.naturals.update(ir.find(tuple(launch.coordinates), ir.Var))
    return _Grid((ir.ceil_div(total, form.block_dim),), (block,), position, live_threads)


def _parameter(
    name: str, kind: Any, location: Location, params: list[ir.ArrayParam | ir.ScalarParam], launch: Trace
) -> Any:
    """The value of a parameter inside the kernel. The IR's parameters that it needs are added to `params`."""
    if isinstance(kind, ArrayType):
        if kind.is_indexed:
            return IndexedArray.of(*(_parameter(*each, location, params, launch) for each in constituents(name, kind)))
        array = launch.remember(name, Array.parameter(name, kind, location))
        is_packed = len(array.buffers) == 1 and bool(kind.dtype._parts_[0].shape)
        params += [ir.ArrayParam(buffer, dense=is_packed) for buffer in array.buffers]
        launch.naturals.update(ir.find(array.shape, ir.Var))
        return array
    if issubclass(kind, Struct):
        return kind(*(_parameter(f"{name}.{field}", own, location, params, launch) for field, own in _fields(kind)))
    ((_, dtype, shape, _, _),) = kind._parts_
    symbols = tuple(ir.Var("_".join([name, *map(str, at)]), dtype) for at in positions(shape))
    params.append(ir.ScalarParam(name, symbols, shape))
    return kind._assemble_(iter(symbols))


def _fields(kind: type[Struct]) -> Iterator[tuple[str, Any]]:
    return ((name, kind._arrays_.get(name, field)) for name, field in kind._fields_.items())


def flat_parameters(name: str, kind: Any) -> Iterator[tuple[str, Any]]:
    """A parameter with its structs taken apart, as (dotted name, type), in the order of the program's parameters."""
    if isinstance(kind, type) and issubclass(kind, Struct):
        for field, own in _fields(kind):
            yield from flat_parameters(f"{name}.{field}", own)
    elif isinstance(kind, ArrayType) and kind.is_indexed:
        yield from constituents(name, kind)
    else:
        yield name, kind
