"""Expressions that do something: a foreign call, a random draw, or an atomic that gives the old value.

Python evaluates every argument of `T.if_then_else`, so their ops have been emitted by the time that it is called. But
TileLang runs only the chosen side. So they are emitted again under the test, and the first go if nothing uses them.
`T.fill` likewise runs them for each element, and `T.While` for each iteration.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tilec import ir
from tilec.diagnostics import CompileError
from tilec.tilelang.language.values.scalars import Scalar, wrap
from tilec.tilelang.language.values.trace import builder, is_in_kernel, launch

PART_OF = "part of"  # an annotation: the variable that an op helps to compute


def as_expression(emit: Callable[[], Any]) -> Any:
    """Run `emit`, and note that its ops belong to the value that it gives."""
    block = builder().blocks[-1]
    start, value = len(block), emit()
    if isinstance(value, Scalar) and isinstance(value.expr, ir.Var) and is_in_kernel():
        block[start:] = [op.replace(annotations={**op.annotations, PART_OF: value.expr}) for op in block[start:]]
        launch("a call").is_repeated[value.expr] = False
    return value


def only_if(condition: ir.Expr, value: Any, other: Any = None) -> Any:
    """The value, for a use that needs it only under the condition. `other` is what is needed otherwise."""
    needed = condition, other.expr if isinstance(other, Scalar) else ir.TRUE
    if not (parts := deferred(value, needed)):
        return value

    def chosen() -> Scalar:
        kept = (build := builder()).variable("", ir.const(0, value.expr.dtype))
        with build.when(condition):
            build.store(kept, anew(parts, value.expr))
        return wrap(build.let(kept.load()))

    return as_expression(chosen)


def deferred(value: Any, needed: tuple[ir.Expr, ...] = ()) -> ir.Block:
    """The ops that compute the value, for the caller to emit `anew`. Those that `needed` uses stay where they are."""
    if not (isinstance(value, Scalar) and is_in_kernel() and (is_repeated := launch("a call").is_repeated)):
        return ()
    parts = _parts(value.expr, set(ir.find(needed, ir.Var)), is_repeated)
    is_repeated.update({op.annotations[PART_OF]: True for op in parts})
    return tuple(parts)


def require_repeatable(value: Any) -> None:
    """For a vector's lane, which is chosen by itself though its ops may serve the others too."""
    if isinstance(value, Scalar) and is_in_kernel():
        _refuse_twice(tuple(_parts(value.expr, set(), launch("a call").is_repeated)))


def just_computed(value: ir.Expr) -> ir.Block:
    """The last ops of the open block, as far back as they serve the value, if any is a call or an atomic."""
    is_repeated = launch("a call").is_repeated if is_in_kernel() else {}
    parts, wanted = list[ir.Op](), _nameless(value)
    for op in reversed(builder().blocks[-1]):
        if not wanted.isdisjoint((*op.defined, var := op.annotations.get(PART_OF))):
            parts.append(op)
            wanted |= _nameless(op)
        elif var is None or not is_repeated[var]:
            break
    return tuple(parts[::-1]) if _calls(tuple(parts)) else ()


def anew(parts: ir.Block, value: ir.Expr) -> ir.Expr:
    """Emit a copy of the ops, and give the value as they compute it."""
    *ops, last = ir.clone((*map(_unmarked, parts), ir.Let(ir.Var("", value.dtype), value)))
    assert isinstance(last, ir.Let)
    builder().emit(*ops)
    return last.value


def _nameless(tree: Any) -> set[Any]:
    """What has a name was evaluated when it got that."""
    return {var for var in ir.find(tree, ir.Var) if not var.name}


def _calls(tree: Any) -> ir.Block:
    return (*ir.find(tree, ir.Atomic), *ir.find(tree, ir.Intrinsic))


def _refuse_twice(ops: ir.Block) -> None:
    for op in (call for call in _calls(ops) if any(access.writes for access in call.accesses())):
        message = "this result is used under a condition and again elsewhere, so it would be computed twice"
        raise CompileError(message, op.location, hint="give it a name in the kernel, or in a T.macro")


def _parts(value: ir.Expr, needed: set[ir.Var], is_repeated: Mapping[ir.Var, bool]) -> list[ir.Op]:
    """The ops of the open block that only this value needs so far."""

    def pending(tree: Any) -> set[ir.Var]:
        return _nameless(tree) & is_repeated.keys()

    parts, wanted, reached = list[ir.Op](), pending(value), set[ir.Var]()
    for op in reversed(builder().blocks[-1]):
        var = op.annotations.get(PART_OF)
        if var in wanted and var not in needed:
            parts.append(op)
            reached.add(var)
            wanted |= pending(op)
        elif wanted <= reached | needed:
            break
        elif var is None or not is_repeated[var]:
            needed |= pending(op)
    return parts[::-1]


def _unmarked(op: ir.Op) -> ir.Op:
    return op.replace(annotations={key: value for key, value in op.annotations.items() if key != PART_OF})


def without_repeated(block: ir.Block, is_repeated: Mapping[ir.Var, bool]) -> ir.Block:
    """Drop the first ops of each value that was computed again, unless a later use needs it without the test."""
    if not is_repeated:
        return block
    kept, used = list[ir.Op](), set[ir.Var]()
    for op in reversed(block):
        var = op.annotations.get(PART_OF)
        if var is not None and is_repeated[var]:
            if var not in used:
                continue
            _refuse_twice((op,))
        kept.append((op if var is None else _unmarked(op)).map_blocks(lambda own: without_repeated(own, is_repeated)))
        used.update(ir.find(kept[-1], ir.Var))
    return tuple(reversed(kept))
