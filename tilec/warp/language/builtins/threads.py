"""What each thread does by itself: find its position, update arrays atomically, print and check."""

from __future__ import annotations

import re
from typing import Any

from tilec import ir
from tilec.frontend.values import printf_conversion
from tilec.warp.language.builtins.operators import equal, operate
from tilec.warp.language.builtins.registry import builtin, require_block
from tilec.warp.language.values.arrays import Array
from tilec.warp.language.values.composites import Composite, Matrix
from tilec.warp.language.values.places import Place, scalars_of
from tilec.warp.language.values.scalars import all_hold, apply, describe, is_scalar, lifted, truth, type_of
from tilec.warp.language.values.tiles import Tile
from tilec.warp.language.values.trace import is_tracing, trace

GROUP = "Threads"
CONVERSION = re.compile(r"(%[-+ #0-9.hlz]*[a-zA-Z%])")
ATOMICS = {
    "add": "Add to", "sub": "Subtract from", "min": "Keep the lesser in", "max": "Keep the greater in",
    "and": "AND into", "or": "OR into", "xor": "XOR into", "exch": "Replace",
    "cas": "If it holds the first of two values, put the second in",
}  # fmt: skip


@builtin(GROUP, gradient=False)
def tid() -> ir.Expr:
    """This thread's position in the grid: as many leading coordinates as are unpacked."""
    current = trace()
    if not current.coordinates:
        raise NotImplementedError("a @wp.func_grad cannot call wp.tid(); give its function the index as a parameter")
    current.coordinates_used = max(current.coordinates_used, 1)
    return current.coordinates[0]


@builtin(GROUP, gradient=False)
def block_dim() -> int:
    """The number of threads in a block."""
    return trace().block_dim


@builtin(GROUP, name="len", gradient=False, typed=False)
def first_extent(a: Any) -> Any:
    """The first extent of an array, tile, vector, matrix or tuple."""
    return a.shape[0] if isinstance(a, Array) else len(a)


def _define_atomic(kind: str, action: str) -> None:
    count = 2 if kind == "cas" else 1

    def function(arr: Any, *indices_and_values: Any, **named: Any) -> Any:
        arguments = (*indices_and_values, *(named.pop(name) for name in (*"ijkl", "compare", "value") if name in named))
        if named or not isinstance(arr, Array) or len(arguments) != arr.ndim + count:
            raise TypeError(f"atomic_{kind}() takes an array, an index for each of its axes, and {count} value(s)")
        if not isinstance(place := arr.select(arguments[:-count]), Place):
            raise TypeError(f"atomic_{kind}() cannot update a slice")
        return place.update_atomically("exchange" if kind == "exch" else kind, *arguments[-count:])

    function.__doc__ = f"{action} an element of an array, atomically, and return its old value."
    builtin(GROUP, name=f"atomic_{kind}", gradient=kind in ("add", "sub"))(function)


for _kind, _action in ATOMICS.items():
    _define_atomic(_kind, _action)


@builtin(GROUP, gradient=False)
def printf(fmt: str, *args: Any) -> None:
    """Print scalars and strings with a C format."""
    if not isinstance(fmt, str):
        raise TypeError(f"the format must be a string, not {describe(fmt)}")
    text, values = _with_strings_in_place(fmt, list(args))
    if not is_tracing():
        return print(CONVERSION.sub(lambda found: re.sub("[hlz]", "", found[0]), fmt) % args, end="")
    _emit(text, values)


@builtin(GROUP, name="print", gradient=False)
def print_value(value: Any) -> None:
    """Print a string, scalar, vector or matrix from each thread, or a tile once for the block."""
    if not is_tracing():
        return print(value)
    if isinstance(value, Tile):
        return _print_tile(value)
    _print(value, "\n")


@builtin(GROUP, gradient=False)
def expect_eq(a: Any, b: Any) -> None:
    """Print a report if the values differ, and carry on."""
    _report("expect_eq", ir.call("not", _are_equal(a, b)), a, b)


@builtin(GROUP, gradient=False)
def expect_neq(a: Any, b: Any) -> None:
    """Print a report if the values are equal, and carry on."""
    _report("expect_neq", _are_equal(a, b), a, b)


@builtin(GROUP, gradient=False)
def expect_near(a: Any, b: Any, tolerance: Any = 1e-6) -> None:
    """Print a report if any components differ by more than the tolerance, and carry on."""
    errors = operate("abs", operate("sub", a, b))
    near = [apply("le", error, tolerance) for error in (errors.scalars() if isinstance(a, Composite) else [errors])]
    _report("expect_near", ir.call("not", all_hold(map(truth, near))), a, b)


def _are_equal(a: Any, b: Any) -> ir.Expr:
    """On the host, a plain float is compared as the float32 that it would be in a kernel."""
    return truth(operate("eq", a, b)) if is_tracing() else equal(a, b)


def _report(check: str, failed: ir.Expr, actual: Any, expected: Any) -> None:
    if not is_tracing():
        if ir.constant_of(failed):
            print(f"Error, {check}() failed\n\tActual: {actual}\n\tExpected: {expected}")
        return
    current = trace()
    with current.build.when(failed):
        _print(f"Error, {check}() failed at {current.build.location}", "\n\tActual: ")
        _print(actual, "\n\tExpected: ")
        _print(expected, "\n")


def _emit(text: str, values: list[ir.Expr]) -> None:
    trace().build.emit(ir.Print(text, tuple(values)))


def _with_strings_in_place(fmt: str, arguments: list[Any]) -> tuple[str, list[ir.Expr]]:
    """Strings are constants, so they join the format."""
    pieces, values = CONVERSION.split(fmt), []
    conversions = [position for position in range(1, len(pieces), 2) if pieces[position] != "%%"]
    if len(conversions) != len(arguments):
        raise TypeError(f"the format takes {len(conversions)} value(s), but got {len(arguments)}")
    for position, argument in zip(conversions, arguments, strict=True):
        if isinstance(argument, str) and pieces[position].endswith("s"):
            pieces[position] = (pieces[position] % argument).replace("%", "%%")
        elif is_scalar(argument) and not pieces[position].endswith("s"):
            values.append(ir.as_expr(lifted(argument)))
        else:
            raise TypeError(f"`{pieces[position]}` cannot print {describe(argument)}")
    return "".join(pieces), values


def _print(value: Any, end: str) -> None:
    if isinstance(value, str):
        return _emit(value.replace("%", "%%") + end, [])
    if isinstance(value, Matrix):
        *rows, last = value
        for row in rows:
            _print(row, "\n")
        return _print(last, end)
    scalars = scalars_of(value, type_of(value))
    if len(scalars) == 1 and scalars[0].dtype is ir.boolean:
        trace().build.emit(ir.If(scalars[0], (ir.Print("True" + end),), (ir.Print("False" + end),)))
    else:
        _emit(" ".join(printf_conversion(scalar.dtype) for scalar in scalars) + end, scalars)


def _print_tile(tile: Tile) -> None:
    require_block("printing a tile")
    build = trace().build

    def print_from(at: tuple[ir.Expr, ...]) -> None:
        if len(at) == len(tile.shape):
            return _print(tile.read(*at), "")
        _emit("[", [])
        with build.loop(tile.shape[len(at)]) as index:
            with build.when(index > 0):
                _emit(" " if len(at) == len(tile.shape) - 1 else "\n" + " " * (len(at) + 1), [])
            print_from((*at, index))
        _emit("]", [])

    with trace().routine(), build.when(ir.call("eq", ir.THREAD, 0)):
        print_from(())
        storage = "shared" if tile.storage.is_shared else "register"
        _emit(f" = tile(shape=({','.join(map(str, tile.shape))}), storage={storage})\n", [])
