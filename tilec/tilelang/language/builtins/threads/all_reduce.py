"""TVM's all-reduce, over some axes of the block's threads, and the `T.attr` that tells it how to combine."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.targets.target import WARP
from tilec.tilelang.language.builtins.threads.collectives import ALL_LANES, GROUP, agreed, shfl_xor
from tilec.tilelang.language.builtins.threads.indices import by_thread, get_thread_binding
from tilec.tilelang.language.registry import builtin
from tilec.tilelang.language.values.scalars import as_constant, as_ir, convert, describe, truth, wrap
from tilec.tilelang.language.values.tensors import Element
from tilec.tilelang.language.values.trace import builder, launch, require_block, trace
from tilec.tilelang.lowering.threads.exits import AllPresent


@builtin(GROUP, name="comm_reducer")
class Reducer:
    """A commutative way to combine values: a function of all the left ones and then all the right ones."""

    def __init__(self, combiner: Callable[..., Any], identity: Sequence[Any]) -> None:
        self.combiner, self.identity = combiner, list(identity)

    def combine(self, left: Sequence[ir.Expr], right: Sequence[ir.Expr]) -> list[ir.Expr]:
        results = self.combiner(*map(wrap, (*left, *right)))
        results = results if isinstance(results, Sequence) else [results]
        return [builder().let(convert(result, old.dtype)) for result, old in zip(results, left, strict=True)]


@builtin(GROUP)
@contextmanager
def attr(node: Any, attr_key: str, value: Any) -> Iterator[None]:
    """With "reduce_scope", it gives the all-reduces in its body their `T.comm_reducer`. Other keys are hints."""
    attributes = trace().attributes
    outer = dict(attributes)
    attributes[attr_key] = node
    yield
    attributes.clear()
    attributes.update(outer)


@builtin(GROUP)
def tvm_thread_allreduce(count: Any, *operands: Any, dtype: Any = None) -> None:
    """Takes `count` values, a predicate, `count` elements for the results, and the thread indices to reduce over."""
    require_block("T.tvm_thread_allreduce")
    size, build, reducer = as_constant(count, "the number of values"), builder(), trace().attributes.get("reduce_scope")
    if not isinstance(reducer, Reducer):
        hint = 'put it under `with T.attr(T.comm_reducer(combiner, [identity]), "reduce_scope", 0)`'
        raise CompileError("nothing tells this all-reduce how to combine its values", hint=hint)
    if len(reducer.identity) != size or len(operands) <= 2 * size:
        raise TypeError(f"this needs {size} identities, and {size} values, a predicate and {size} results")
    values, counts, results = operands[:size], truth(operands[size]), operands[size + 1 : 2 * size + 1]
    if odd := [result for result in results if not isinstance(result, Element)]:
        raise TypeError(f"the result of an all-reduce must be an element or a variable, not {describe(odd[0])}")
    pairs = zip(map(as_ir, values), reducer.identity, strict=True)
    totals = [build.let(ir.select(counts, value, convert(identity, value.dtype))) for value, identity in pairs]
    axes = {axis for index in operands[2 * size + 1 :] for axis in _axes_of(index)}
    span, threads = _neighbours(axes), launch("T.tvm_thread_allreduce").threads
    build.emit(AllPresent(math.prod(threads[: max(axes, default=-1) + 1])))
    for result, total in zip(results, _all_reduce(reducer, totals, axes), strict=True):
        result.store(wrap(agreed(build.let(total), span)))


def _axes_of(index: Any) -> list[int]:
    own = by_thread(index)
    axes = [axis for axis in range(3) if np.array_equal(own, by_thread(get_thread_binding(axis)))]  # type: ignore[arg-type]
    if not axes:
        raise ValueError("an all-reduce runs over thread indices, as T.get_thread_binding gives them")
    return axes


def _neighbours(axes: set[int]) -> int:
    """How many threads in a row are reduced together."""
    threads = launch("T.tvm_thread_allreduce").threads
    return math.prod(threads[: next((axis for axis in range(3) if axis not in axes and threads[axis] > 1), 3)])


def _all_reduce(reducer: Reducer, totals: list[ir.Expr], axes: set[int]) -> list[ir.Expr]:
    """Neighbouring lanes shuffle. Each such run leaves its total in shared memory, for all to fold in one order."""
    build, threads = builder(), launch("T.tvm_thread_allreduce").threads
    run = math.gcd(_neighbours(axes), WARP)
    lanes = ir.const(ALL_LANES >> WARP - run, ir.u32) << ir.cast(ir.THREAD % WARP // run * run, ir.u32)
    mask = ALL_LANES if run == WARP else wrap(build.let(lanes, "lanes"))
    for distance in (run >> step for step in range(1, run.bit_length())):
        totals = reducer.combine(totals, [shfl_xor(wrap(total), distance, mask=mask).expr for total in totals])
    extents = [threads[axis] if axis in axes else 1 for axis in range(3)]
    if math.prod(extents) == run:
        return totals

    def partial(member: ir.Expr) -> list[ir.Expr]:
        along = ir.digit_values(member * run, extents)
        position = [along[axis] if axis in axes else as_ir(get_thread_binding(axis)) for axis in range(3)]
        return [tile[ir.flatten(position[::-1], threads[::-1]) // run].load() for tile in tiles]

    tiles = [build.alloc("partials", total.dtype, (math.prod(threads) // run,), ir.Scope.SHARED) for total in totals]
    with build.when(ir.call("eq", ir.THREAD % run, 0)):
        for tile, total in zip(tiles, totals, strict=True):
            build.store(tile[ir.THREAD // run], total)
    places = [build.variable("total", first) for first in partial(ir.const(0))]
    with build.loop(math.prod(extents) // run, "member", start=1) as member:
        combined = reducer.combine([place.load() for place in places], partial(member))
        for place, total in zip(places, combined, strict=True):
            build.store(place, total)
    return [place.load() for place in places]
