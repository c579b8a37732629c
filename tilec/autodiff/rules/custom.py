"""Blocks with a hand-written adjoint. It gets copies of its operands, and pruning drops those that it does not read."""

from __future__ import annotations

from tilec import ir
from tilec.autodiff.effects import is_local
from tilec.autodiff.gradients import assign, each_element, gradient_name, new_buffer
from tilec.autodiff.narrow import widened
from tilec.autodiff.replay import needs_overwritten, replay
from tilec.autodiff.sweep import Later, Step, Sweep


def replay_and_save(sweep: Sweep, op: ir.WithAdjoint, later: Later) -> Step:
    build, gradients = sweep.build, sweep.gradients

    def like(view: ir.View, name: str, initial: ir.View | int) -> ir.View:
        copy = new_buffer(build, name, view.dtype, view.shape, is_local(view.buffer))
        assign(build, copy, initial)
        return copy

    def consumed(view: ir.View) -> ir.View | None:
        if view.buffer not in gradients.active:
            return zeros(view)
        with gradients.consume_tile(view) as seed:
            return like(view, gradient_name(view.buffer.name), seed)

    def zeros(view: ir.View) -> ir.View | None:
        return like(view, gradient_name(view.buffer.name), 0) if view.dtype.is_float else None

    inputs = tuple(like(view, view.buffer.name, view) for view in op.inputs)
    build.emit(*replay(op.body))
    outputs = tuple(like(view, view.buffer.name, view) for view in op.outputs)

    def back() -> None:
        seeds, amounts = tuple(map(consumed, op.outputs)), tuple(map(zeros, op.inputs))
        if op.no_gradient:
            return
        kept = [gradients.buffers.get(array) for array in op.arrays]
        array_gradients = tuple(
            own if own is None or own.dtype is array.dtype else own.replace(dtype=array.dtype)
            for array, own in zip(op.arrays, kept, strict=True)
        )
        with build.collect() as ops:
            op.adjoint(build, ir.AdjointOperands(inputs, outputs, amounts, seeds, op.arrays, array_gradients))
        pairs = zip(array_gradients, kept, strict=True)
        wider = {given: own for given, own in pairs if given and own and given is not own}
        build.emit(*_mark_lost_reads(widened(tuple(ops), wider), _spoilt(sweep, op)))
        for view, amount in zip(op.inputs, amounts, strict=True):
            if amount is not None and is_local(view.buffer):
                with each_element(build, view) as at:
                    gradients.add_to_element(view[at], amount[at].load())
            elif amount is not None:
                gradients.add_to_tile(view, amount)

    return back


def written_adjoints(program: ir.Program) -> tuple[ir.Block, ...]:
    """What each hand-written adjoint emits, for operands that owe nothing to the rest of autodiff."""

    def like(views: tuple[ir.View, ...]) -> tuple[ir.View, ...]:
        scopes = (ir.Scope.LOCAL if is_local(view.buffer) else ir.Scope.FRAGMENT for view in views)
        return tuple(ir.Buffer("", v.dtype, v.shape, scope).whole() for v, scope in zip(views, scopes, strict=True))

    def emitted(op: ir.WithAdjoint) -> ir.Block:
        amounts, seeds = (tuple(v if v.dtype.is_float else None for v in like(own)) for own in (op.inputs, op.outputs))
        arrays = tuple(array.replace() if array.dtype.is_float else None for array in op.arrays)
        build = ir.Builder()
        try:
            op.adjoint(build, ir.AdjointOperands(like(op.inputs), like(op.outputs), amounts, seeds, op.arrays, arrays))
        except Exception:  # deriving would have raised it, if a gradient passed through
            return ()
        return build.finish()

    return tuple(map(emitted, ir.find(program.kernels, ir.WithAdjoint)))


def _spoilt(sweep: Sweep, op: ir.WithAdjoint) -> set[ir.Buffer]:
    """The arrays that its adjoint may not read: all that are written, but for this op's own results."""
    body, own = sweep.gradients.kernel.body, set(ir.ops_in(op.body))
    loops = (loop for loop in ir.ops_in(body) if isinstance(loop, ir.For | ir.While))
    runs_once = op in ir.ops_in(body) and not any(op in ir.ops_in(loop.body) for loop in loops)
    read = {access.buffer for access in ir.accesses_in(body) if access.reads}
    return {buffer for writer, buffer in sweep.global_writes if not runs_once or writer not in own or buffer in read}


def _mark_lost_reads(block: ir.Block, written: set[ir.Buffer]) -> ir.Block:
    def mark(op: ir.Op) -> ir.Op:
        lost = [access.buffer for access in op.own_accesses() if access.reads and access.buffer in written]
        return (needs_overwritten(op, lost[0]) if lost else op).map_blocks(lambda inner: map(mark, inner))

    return tuple(map(mark, block))
