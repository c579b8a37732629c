"""The settings that promise more than a kernel's result: `verify_fp` and `deterministic`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from tilec import ir
from tilec.diagnostics import Location
from tilec.warp import config


def has_settings(options: Mapping[str, Any]) -> bool:
    return bool(options["deterministic"] or config.verify_fp)


def with_settings(program: ir.Program, options: Mapping[str, Any]) -> ir.Program:
    if options["deterministic"]:
        atomics = ir.find(program.kernels, ir.Atomic)
        if sums := [op for op in atomics if op.kind == "add" and op.target.dtype.is_float]:
            problem = f"the {program.direction} pass of `{program.name}` adds floats atomically, in no set order"
            _warn(f"`deterministic` has no effect: {problem}", sums[0].location or program.location)
    return _with_reports(program) if config.verify_fp else program


def _with_reports(program: ir.Program) -> ir.Program:
    derivation = program.derivation and program.derivation.then("verify_fp", _with_reports)
    return program.replace(kernels=ir.rewrite(program.kernels, _verified), derivation=derivation)


def _verified(op: Any) -> Any:
    """Print a report wherever an infinity or a NaN is about to be written to an array, and carry on."""
    if not isinstance(op, ir.Store | ir.Atomic | ir.Copy):
        return op
    target, build = op.dst if isinstance(op, ir.Copy) else op.target, ir.Builder(op.location)
    if target.buffer.scope is not ir.Scope.GLOBAL or not target.dtype.is_float:
        return op

    def check(element: ir.View, value: ir.Expr) -> None:
        bounds = zip(element.indices, element.buffer.shape, strict=True)
        is_written = ir.all_of(ir.call("and", index >= 0, index < extent) for index, extent in bounds)
        value = build.let(ir.cast(value, element.dtype))
        with build.when(ir.call("and", is_written, ir.call("not", ir.call("isfinite", value)))):
            place = f"{op.location}: `{element.buffer.name}`".replace("%", "%%")
            build.emit(ir.Print(f"{place} is given %g, which is not finite\n", (value,)))

    if isinstance(op, ir.Copy):
        with build.parallel(target.shape) as at:
            check(target[at], op.src[at].load())
    else:
        for value in (op.value,) if isinstance(op, ir.Store) else op.values[-1:]:
            check(target, value)
    return [*build.finish(), op]


def _warn(message: str, location: Location | None) -> None:
    file, line = (location.file, location.line) if location else ("<kernel>", 0)
    warnings.warn_explicit(message, UserWarning, file, line)
