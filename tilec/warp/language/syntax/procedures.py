"""Long functions that a kernel calls again and again are evaluated once, and stay functions.

    a = support(x[w], d)              (the ops of `support`, inlined)
    b = support(x[w], -d)      =>     invoke support(x, result, w, -d[0], -d[1], -d[2])
    c = support(x[v], n)              invoke support(x, result, v, n[0], n[1], n[2])

The first call is inlined like any other, which shows how long the function is, and that it is plain thread code.
Later ones share a procedure if their arguments differ only in their numbers.
"""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tilec import ir
from tilec.analysis.ranges import Facts
from tilec.diagnostics import CompileError
from tilec.frontend import Function, current
from tilec.warp.language.values.arrays import Array, Change
from tilec.warp.language.values.arrays.chosen import ChosenArray
from tilec.warp.language.values.arrays.local import LocalArray
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.literals import choices_of, one_of
from tilec.warp.language.values.scalars import lifted
from tilec.warp.language.values.structs import Struct
from tilec.warp.language.values.trace import Trace, settled, trace

SHORTEST_KEPT = 1000  # nodes. A kernel with as many is too long for the tiler, so it loses nothing by a call.
LONG_KERNEL = 1000  # statements of scalar code, after which a function is kept if it is well over its call's size

Inline: TypeAlias = Callable[[Function, dict[str, Any]], Any]


class _NotByValue(Exception):
    """Such as a tile, or a reference to a variable."""


@dataclass
class _Kept:
    procedure: ir.Procedure
    captured: list[ir.Var]  # what it uses of the kernel's, such as `wp.tid()`
    indexing: list[int]  # which of the arguments' numbers alone decide an index into a thread's own array
    result: Any  # as the function gave it
    results: list[ir.View]  # where the procedure leaves each of its numbers


@dataclass
class Keeper:
    """Of one evaluation of a kernel."""

    has_kept: bool = False
    launch: Trace | None = None
    lengths: dict[Function, int] = field(default_factory=dict)  # of its first call; -1 if it can't be kept
    kept: dict[Hashable, _Kept] = field(default_factory=dict)


_keeper: ContextVar[Keeper | None] = ContextVar("keeper", default=None)


@contextmanager
def keeping(keeper: Keeper | None) -> Iterator[None]:
    """With None, every call is inlined."""
    token = _keeper.set(keeper)
    try:
        yield
    finally:
        _keeper.reset(token)


def is_keeping() -> bool:
    return _keeper.get() is not None


@contextmanager
def alike_each_time() -> Iterator[None]:
    """What is evaluated inside stands for several evaluations. An error makes the kernel start again, written out."""
    keeper, lapses = _keeper.get(), _lapses()
    assert keeper is not None
    keeper.has_kept = True
    yield
    if _lapses() != lapses:
        raise CompileError("plain Python may give something else each time")


def call_or_inline(function: Function, arguments: dict[str, Any], inline: Inline) -> Any:
    keeper, launch = _keeper.get(), trace()
    if keeper is None or launch.per_element:
        return inline(function, arguments)
    if keeper.launch is not launch:
        keeper.launch, keeper.lengths, keeper.kept = launch, {}, {}
    if function not in keeper.lengths:
        block, lapses = launch.build.blocks[-1], _lapses()
        first, result = len(block), inline(function, arguments)
        emitted = tuple(block[first:])
        is_plain = _lapses() == lapses and _is_thread_code(emitted) and _form_of(result) is not None
        keeper.lengths.setdefault(function, _length(emitted) if is_plain else -1)
        return result
    has_tiles = launch.gathers_threads or launch.adoptions or launch.namings
    shortest = SHORTEST_KEPT // 10 if current().steps > LONG_KERNEL and not has_tiles else SHORTEST_KEPT
    if (length := keeper.lengths[function]) < shortest or not (taken_apart := _form_of(tuple(arguments.values()))):
        return inline(function, arguments)
    form, numbers = taken_apart
    if length < min(SHORTEST_KEPT, 10 * len(numbers)):
        return inline(function, arguments)
    if any(map(choices_of, numbers)) or all(isinstance(number, ir.Const) for number in numbers):
        return inline(function, arguments)
    signs = tuple((launch.is_natural(number), launch.is_natural(number, surely=True)) for number in numbers)
    if (key := (function, form, signs)) not in keeper.kept:
        with alike_each_time():
            keeper.kept[key] = _define(function, arguments, inline)
    kept = keeper.kept[key]
    if any(signs[at][0] or isinstance(numbers[at], ir.Const) for at in kept.indexing):
        return inline(function, arguments)  # so that the index is checked, and the array stays in registers
    return _invoke(kept, numbers)


def _lapses() -> int:
    memo = current().memo
    return memo.witness.lapses if memo else 0


def _length(block: ir.Block) -> int:
    """As if its own calls were inlined, as far as that matters."""
    return SHORTEST_KEPT if ir.find(block, ir.Invoke) else len(ir.find(block, ir.Node))


def _is_thread_code(block: ir.Block) -> bool:
    """Whether each thread runs it by itself, on its own memory and on arrays."""
    if any(buffer.scope in (ir.Scope.SHARED, ir.Scope.FRAGMENT) for buffer in ir.find(block, ir.Buffer)):
        return False
    if ir.find(block, ir.Foreign):  # the passes must see what the user's C++ is lent
        return False
    calls = (op.effects for op in ir.find(block, ir.Intrinsic))
    is_alone = all(row.convergence is ir.Convergence.THREAD and not row.orders_memory for row in calls)
    return is_alone and not any(op.collective for op in ir.find(block, ir.Op))


# Values, as a form and the numbers in it.


def _rebuilt(value: Any, change: Change, form: list[Hashable]) -> Any:
    """The same value, with a change to each of its typed numbers. All else about it is added to `form`."""
    value = lifted(value)
    kind: Any = value.dtype if isinstance(value, ir.Expr) else type(value)
    form.append(kind)
    if isinstance(value, ir.Expr):
        return change(value)
    if isinstance(value, Composite):
        return value._assemble_(map(change, value.scalars()))
    if type(value) is tuple:
        form.append(len(value))
        return tuple(_rebuilt(item, change, form) for item in value)
    if isinstance(value, Struct):
        made = copy.copy(value)
        vars(made).update({name: _rebuilt(part, change, form) for name, part in vars(value).items()})
        return made
    if isinstance(value, ArrayField):
        form.append(value.is_null)
        return value if value.is_null else value._assemble_(change(ir.cast(word, ir.u64)) for word in value.words)
    if isinstance(value, Array) and not _may_be_local(value):
        form.append(value.form)
        return value.rebuilt(change)
    if isinstance(value, int | float | str | None):
        form.append((repr(value), *getattr(value, "__dict__", {}).items()))
    elif callable(value):  # a type or a function
        form.append(value)
    else:
        raise _NotByValue
    return value


def _may_be_local(array: Array) -> bool:
    options = (option for _, option in array.cases) if isinstance(array, ChosenArray) else ()
    return isinstance(array, LocalArray) or any(map(_may_be_local, options))


def _form_of(value: Any) -> tuple[Hashable, list[ir.Expr]] | None:
    form: list[Hashable] = []
    numbers: list[ir.Expr] = []
    try:
        _rebuilt(value, lambda number: numbers.append(number) or number, form)  # type: ignore[func-returns-value]
    except _NotByValue:
        return None
    return tuple(form), numbers


# Procedures.


def _define(function: Function, arguments: dict[str, Any], inline: Inline) -> _Kept:
    launch = trace()
    formals: list[ir.Var] = []

    def formal(name: str, number: ir.Expr) -> ir.Expr:
        formals.append(var := ir.Var(name, number.dtype))
        launch.naturals.update([var] * launch.is_natural(number))
        launch.sums.update([var] * (not launch.is_natural(number, surely=True)))
        return var

    with launch.build.collect() as ops:
        given = {name: _rebuilt(value, lambda n: formal(name, n), []) for name, value in arguments.items()}  # noqa: B023
        result = inline(function, given)
        returned = _form_of(result)
        results = _store_results(returned[1] if returned else [])
    body, outputs = tuple(ops), tuple(dict.fromkeys(view.buffer for view in results))
    arrays = tuple(ir.global_modes(body))
    known = {*ir.defined_in(body), *formals, *outputs, *arrays, *ir.find(tuple(a.shape for a in arrays), ir.Var)}
    free = [leaf for leaf in dict.fromkeys(ir.find(body, ir.Leaf)) if leaf not in known and leaf not in ir.AXES]
    captured = [leaf for leaf in free if isinstance(leaf, ir.Var)]
    if returned is None or captured != free or not _is_thread_code(body):
        raise CompileError(f"`{function.name}` must be inlined")
    own = {var: var.replace() for var in captured}
    procedure = ir.Procedure(function.name, (*arrays, *outputs, *formals, *own.values()), ir.substitute(body, own))
    indexing = _indexing(body)
    return _Kept(procedure, captured, [at for at, var in enumerate(formals) if var in indexing], result, results)


def _store_results(numbers: list[ir.Expr]) -> list[ir.View]:
    """Into one array for each type."""
    counts = Counter(number.dtype for number in numbers)
    arrays = {dtype: ir.Buffer("result", dtype, (count,), ir.Scope.LOCAL) for dtype, count in counts.items()}
    places = {dtype: map(array.__getitem__, range(array.size)) for dtype, array in arrays.items()}
    results = [next(places[number.dtype]) for number in numbers]
    for place, number in zip(results, numbers, strict=True):
        trace().build.store(place, number)
    return results


def _indexing(body: ir.Block) -> set[ir.Var]:
    facts = Facts()
    facts.learn(body)
    local = (view for view in ir.find(body, ir.View) if view.buffer.scope is ir.Scope.LOCAL)
    return {var for view in local for var in ir.find(facts.expand(view.indices), ir.Var)}


def _invoke(kept: _Kept, numbers: list[ir.Expr]) -> Any:
    build = trace().build
    buffers = [param for param in kept.procedure.params if isinstance(param, ir.Buffer)]
    outputs = {b: build.alloc(b.name, b.dtype, b.shape, b.scope) for b in buffers if b.scope is ir.Scope.LOCAL}
    build.emit(kept.procedure.invoked((*(outputs.get(b, b) for b in buffers), *numbers, *kept.captured)))
    places = iter(kept.results)

    def loaded(number: ir.Expr) -> ir.Expr:
        value = ir.substitute(next(places), outputs).load()
        if isinstance(number, ir.Const):
            return number
        return settled(one_of(value, choices) if (choices := choices_of(number)) else value)

    return _rebuilt(kept.result, loaded, [])
