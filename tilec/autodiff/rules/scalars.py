"""The adjoints of the statements that each thread runs by itself."""

from __future__ import annotations

from tilec import ir
from tilec.autodiff.effects import is_global
from tilec.autodiff.gradients import Gradients, gradient_type
from tilec.autodiff.sweep import Sweep
from tilec.diagnostics import CompileError


def reverse_let(sweep: Sweep, op: ir.Let) -> None:
    gradients = sweep.gradients
    if (seed := gradients.take_variable(op.var)) is None:
        return
    match op.value:
        case ir.Load() if op.var in sweep.gathered:
            sweep.build.store(sweep.gathered.pop(op.var), seed)
        case ir.Load(source):
            gradients.add_to_element(source, seed)
        case ir.Call("select", (test, if_true, if_false)):
            gradients.add_to_variable(if_true, ir.select(test, seed, 0))
            gradients.add_to_variable(if_false, ir.select(test, 0, seed))
        case ir.Call("cast", (value,)):
            gradients.add_to_variable(value, seed)
        case ir.Call():
            _reverse_primitive(gradients, op, op.value, seed)
        case value:
            gradients.add_to_variable(value, seed)


def _reverse_primitive(gradients: Gradients, op: ir.Let, call: ir.Call, seed: ir.Expr) -> None:
    partials = ir.PRIMITIVES[call.name].partials
    if partials is None:
        raise CompileError(f"`{call.name}` has no derivative", op.location)
    wide = (ir.cast(value, gradient_type(call.dtype)) for value in (*call.args, op.var))
    for arg, partial in zip(call.args, partials(*wide), strict=True):
        known = ir.constant_of(partial)
        if isinstance(partial, ir.Call) and partial.name == "cast" and partial.args[0].dtype is ir.boolean:
            # A choice, as in `max`: the operand that lost gets nothing, even of an infinite seed.
            gradients.add_to_variable(arg, ir.select(partial.args[0], seed, 0))
        elif known is None:
            # A value that went unused, being padding or a choice not taken, may have an infinite or NaN derivative.
            gradients.add_to_variable(arg, ir.select(ir.call("eq", seed, 0), 0, seed * partial))
        elif known:
            gradients.add_to_variable(arg, seed if known == 1 else -seed if known == -1 else seed * partial)


def reverse_store(sweep: Sweep, op: ir.Store) -> None:
    _overwrite(sweep.gradients, op, op.target, op.value)


def _overwrite(gradients: Gradients, op: ir.Op, target: ir.View, value: ir.Expr) -> None:
    seed = gradients.consume_element(target)
    if not op.no_gradient:
        gradients.add_to_variable(value, seed)


def reverse_atomic(sweep: Sweep, op: ir.Atomic) -> None:
    gradients, build = sweep.gradients, sweep.build
    if op.result in gradients.active:
        raise CompileError(f"no gradient can pass through the result of an atomic {op.kind}", op.location)
    if op.kind == "add":
        if not op.no_gradient:
            gradients.add_to_variable(op.values[0], build.let(gradients.of(op.target).load()))
    elif op.kind == "exchange":
        _overwrite(gradients, op, op.target, op.values[0])
    elif op.kind in ("min", "max") and is_global(op.target.buffer) and sweep.is_only_updated_by(op):
        # The gradient goes to the first to claim it of those that offered the final value.
        seed = build.variable("won", ir.const(0, gradients.of(op.target).dtype))
        with build.when(ir.call("eq", op.target.load(), op.values[0])):
            build.store(seed, build.atomic("exchange", gradients.of(op.target), 0))
        if not op.no_gradient:
            gradients.add_to_variable(op.values[0], build.let(seed.load()))
    elif op.kind != "load":
        hint = "atomic min and max have a gradient on an array that nothing else in the kernel writes"
        raise CompileError(f"this atomic {op.kind} has no gradient", op.location, hint=hint)


def reverse_foreign(sweep: Sweep, op: ir.Foreign) -> None:
    hint = 'a `wp.func_native` gets one from `adj_snippet=`, which is "" if no gradient should pass through'
    raise CompileError(f"the foreign function `{op.function}` has no gradient", op.location, hint=hint)


def reverse_intrinsic(sweep: Sweep, op: ir.Intrinsic) -> None:
    name = op.function.rpartition("::")[2]
    raise CompileError(f"`{name}` has no gradient", op.location, hint="exchange the values through a tile")
