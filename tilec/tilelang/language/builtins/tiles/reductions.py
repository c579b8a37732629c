"""Reductions and scans along one axis of a tile."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

from tilec import ir
from tilec.frontend import fault, suggest
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.scalars import as_constant, promote, show_shape, truth, wrap
from tilec.tilelang.language.values.tensors import Element, Indices, Region, region_of, serial_loops
from tilec.tilelang.language.values.trace import Annotations, annotated, builder, in_parallel, require_block

GROUP = "Reductions and scans"
PRIMITIVE_OF = {
    "sum": "add", "max": "max", "min": "min", "abssum": "add", "absmax": "max", "bitand": "bitand", "bitor": "bitor",
    "bitxor": "bitxor",
}  # fmt: skip


def combiner(kind: str, *dtypes: ir.DType, nan_propagate: bool = False) -> ir.Combiner:
    """How to fold values of these types. Narrow floats are folded in float32, and rounded once at the end."""
    if kind not in PRIMITIVE_OF:
        raise fault(ValueError, f"there is no reduction `{kind}`", hint=suggest(kind, PRIMITIVE_OF))
    primitive, dtype = PRIMITIVE_OF[kind], promote(dtypes)
    if primitive.startswith("bit") and dtype.is_float:
        raise TypeError(f"`{kind}` needs integers, not {dtype}")
    if dtype.is_float and dtype.size < 4:
        dtype = ir.f32
    elif dtype is ir.boolean and not primitive.startswith("bit"):
        dtype = ir.i32
    plain = ir.Combiner.of(primitive, dtype)
    if not (nan_propagate and dtype.is_float and primitive in ("max", "min")):
        return plain
    either_is_nan = ir.call("or", ir.call("isnan", *plain.left), ir.call("isnan", *plain.right))
    identity = ir.const(-math.inf if primitive == "max" else math.inf, dtype)
    return plain.replace(results=(ir.select(either_is_nan, math.nan, *plain.results),), identity=(identity,), name="")


def combine(how: ir.Combiner, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    (dtype,) = how.dtypes
    return how.apply([ir.cast(left, dtype)], [ir.cast(right, dtype)])[1][0]


def _axis(dim: Any, region: Region) -> int:
    axis, rank = as_constant(dim, "`dim`"), len(region.extents)
    if not -rank <= axis < rank:
        raise ValueError(f"`dim` is {axis}, but `{region.name}` has the shape {show_shape(region.extents)}")
    return axis % rank


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def _in_target(target: Region, position: Indices, kept: tuple[int, ...]) -> Indices:
    """The target may have or lack any axis of extent 1."""
    return target.at([index for index, extent in zip(position, kept, strict=True) if extent != 1])


@builtin(GROUP)
def reduce(
    buffer: Any,
    out: Any,
    reduce_type: str,
    dim: int = -1,
    clear: bool = True,
    batch: int = 1,
    nan_propagate: bool = False,
    annotations: Annotations = None,
) -> None:
    """Fold one axis of a tile into `out`, which lacks that axis or has it as 1. Unless `clear`, fold `out` in too."""
    source, target = region_of(buffer, "the source"), region_of(out, "the destination")
    axis, shape = _axis(dim, source), source.static_shape()
    kept = _without(shape, axis)
    if tuple(extent for extent in kept if extent != 1) != target.squeezed:
        shapes = f"{show_shape(kept)}, but `{target.name}` has the shape {show_shape(target.extents)}"
        raise ValueError(f"reducing axis {axis} of {show_shape(shape)} gives {shapes}")
    if as_constant(batch, "`batch`") < 1:
        raise ValueError(f"batch must be >= 1, but it is {batch}")
    how = combiner(reduce_type, source.dtype.stored, target.dtype.stored, nan_propagate=nan_propagate)
    fold = _fold_in_thread if source.scope is ir.Scope.LOCAL or in_parallel() else _fold_in_block
    with annotated(annotations):
        fold(source, target, axis, how, reduce_type.startswith("abs"), bool(clear))


def _fold_in_block(source: Region, target: Region, axis: int, how: ir.Combiner, absolute: bool, clear: bool) -> None:
    require_block("a reduction")
    build, (dtype,), values = builder(), how.dtypes, source.readable()
    if absolute:
        signed, values = values, build.alloc("magnitudes", dtype, values.shape, ir.Scope.FRAGMENT).whole()
        with build.parallel(values.shape) as at:
            build.store(values[at], ir.call("abs", ir.cast(signed[at].load(), dtype)))
    kept = _without(values.shape, axis)
    is_apart = target.tensor.buffer is not source.tensor.buffer
    if clear and is_apart and target.is_viewable and target.scope in (ir.Scope.FRAGMENT, ir.Scope.SHARED):
        return build.emit(ir.Reduce((values,), (target.view().reshape(kept),), (axis,), how))
    totals = build.alloc(f"{target.name}_new", dtype, kept, ir.Scope.FRAGMENT).whole()
    build.emit(ir.Reduce((values,), (totals,), (axis,), how))
    with serial_loops(kept) if target.scope is ir.Scope.LOCAL else build.parallel(kept) as position:
        indices = _in_target(target, position, kept)
        total = totals[tuple(position)].load()
        target.tensor.store(indices, total if clear else combine(how, target.tensor.load(indices), total))


def _fold_in_thread(source: Region, target: Region, axis: int, how: ir.Combiner, absolute: bool, clear: bool) -> None:
    build, (dtype,), shape = builder(), how.dtypes, source.static_shape()
    kept = _without(shape, axis)
    with serial_loops(kept) as position:
        indices = _in_target(target, position, kept)
        assert how.identity
        total = build.variable("total", how.identity[0] if clear else ir.cast(target.tensor.load(indices), dtype))
        with serial_loops([shape[axis]]) as along:
            offsets = zip(source.starts, [*position[:axis], *along, *position[axis:]], strict=True)
            value = ir.cast(source.tensor.load([start + offset for start, offset in offsets]), dtype)
            build.store(total, combine(how, total.load(), ir.call("abs", value) if absolute else value))
        target.tensor.store(indices, total.load())


def _reduction(kind: str) -> Callable[..., None]:
    def reduction(buffer: Any, out: Any, *args: Any, **kwargs: Any) -> None:
        reduce(buffer, out, kind, *args, **kwargs)

    reduction.__doc__ = f'`T.reduce` with the kind "{kind}".'
    general = inspect.signature(reduce)
    own = [parameter for parameter in general.parameters.values() if parameter.name != "reduce_type"]
    vars(reduction)["__signature__"] = general.replace(parameters=own)
    return reduction


for _kind in PRIMITIVE_OF:
    LANGUAGE.builtin(GROUP, name=f"reduce_{_kind}")(_reduction(_kind))


def _scan(kind: str, src: Any, dst: Any, dim: int, reverse: bool, annotations: Annotations) -> None:
    require_block("a scan")
    source, target = region_of(src, "the source"), region_of(src if dst is None else dst, "the destination")
    if ir.Scope.LOCAL in (source.scope, target.scope):
        raise TypeError("a scan works on shared tiles and fragments, and not on a thread's own array")
    if source.squeezed != target.squeezed:
        shapes = f"{show_shape(source.extents)} and {show_shape(target.extents)}"
        raise ValueError(f"the source and destination of a scan must have one shape, but they have {shapes}")
    how, axis = combiner(kind, source.dtype.stored, target.dtype.stored), _axis(dim, source)
    with annotated(annotations), target.writable() as result:
        values = source.readable()
        builder().emit(ir.Scan((values,), (result.reshape(values.shape),), axis, how, bool(reverse)))


@builtin(GROUP)
def cumsum(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Annotations = None) -> None:
    """The running sums along one axis, in place unless there is a `dst`."""
    _scan("sum", src, dst, dim, reverse, annotations)


@builtin(GROUP)
def cummax(src: Any, dst: Any = None, dim: int = 0, reverse: bool = False, annotations: Annotations = None) -> None:
    """The running maxima along one axis, in place unless there is a `dst`."""
    _scan("max", src, dst, dim, reverse, annotations)


def _truth_of(buffer: Any, primitive: str) -> Any:
    region, build = region_of(buffer, "the operand"), builder()
    result = build.variable("", ir.const(primitive == "and"))
    with serial_loops(region.squeezed) as position:
        build.store(result, ir.call(primitive, result.load(), truth(Element(region.tensor, region.at(position)))))
    return wrap(result.load())


@builtin(GROUP)
def any_of(buffer: Any) -> Any:
    """Whether any element of a tensor or a slice is true."""
    return _truth_of(buffer, "or")


@builtin(GROUP)
def all_of(buffer: Any) -> Any:
    """Whether every element of a tensor or a slice is true."""
    return _truth_of(buffer, "and")
