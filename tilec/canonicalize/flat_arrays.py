"""See an array of one axis as the matrix that its indices spell."""

from __future__ import annotations

import functools
import math
from collections import Counter, defaultdict
from typing import Any

from tilec import ir
from tilec.analysis.linear import Linear, factors
from tilec.canonicalize.axes import quotient
from tilec.canonicalize.conditions import Known, known_in

_Use = tuple[ir.View, Known]


def unflatten_arrays(kernel: ir.Kernel) -> ir.Kernel:
    """Every access must stay within its row. Rows are then boxes for TMA, and their guards are limits.

    param a: float16[m * k]                                 param a: float16[m, k]
    s[i, j] = a[(row * 128 + i) * k + step * 64 + j]   =>   s[i, j] = a[row * 128 + i, step * 64 + j]

    The launcher checks that the array is whole rows. One that is not bounded stays flat, as the sanitizer reports it.
    """
    if not any(
        len(access.buffer.shape) == 1 and access.view.padding is not None for access in _global_accesses(kernel)
    ):
        return kernel
    known, uses = known_in(kernel), defaultdict[ir.Buffer, list[_Use]](list)

    def note(node: Any, here: Known) -> Any:
        if isinstance(node, ir.View) and node.buffer.scope is ir.Scope.GLOBAL and len(node.indices) == 1:
            uses[node.buffer].append((node, here))
        return node

    known.rewrite(body := known.inlined(kernel.body), note)
    axes = {*ir.AXES, *(axis for loop in ir.find(body, ir.Parallel) for axis in loop.axes)}
    views, requires = dict[ir.View, ir.View](), list[ir.Expr]()
    for array, own in uses.items():
        for pitch in _pitches(own, axes, has_gemms=bool(ir.find(body, ir.Gemm))):
            rows = _rows(array, pitch, known)
            places = [_place(view, pitch, here) for view, here in own] if rows else [None]
            if rows and None not in places:
                matrix = array.replace(shape=(_size(rows[0]), _size(pitch)), strides=(pitch, array.strides[0]))
                views |= {v: v.replace(buffer=matrix, indices=at) for (v, _), at in zip(own, places, strict=True)}
                requires += rows[1]
                break
    if not views:
        return kernel
    body = _replaced(body, views)
    return kernel.replace(body=body, requires=(*kernel.requires, *requires))


def _replaced(tree: Any, views: dict[ir.View, ir.View]) -> Any:
    """A view that is loaded for another's index goes by its old form in the other's key."""
    table: dict[ir.View, ir.View] = {}

    def rule(node: Any) -> Any:
        return table.get(node, node) if isinstance(node, ir.View) else node

    for old in sorted(views, key=lambda view: len(ir.find(view, ir.View))):
        indices = ir.rewrite((old.indices, views[old].indices), rule)
        table[old.replace(indices=indices[0])] = views[old].replace(indices=indices[1])
    return ir.rewrite(tree, rule)


def _global_accesses(kernel: ir.Kernel) -> list[ir.Access]:
    return [access for access in ir.accesses_in(kernel.body) if access.buffer.scope is ir.Scope.GLOBAL]


def _size(extent: ir.Expr) -> int | ir.Expr:
    return int(extent.value) if isinstance(extent, ir.Const) else extent


def _pitches(uses: list[_Use], axes: set[ir.Var], has_gemms: bool) -> list[ir.Expr]:
    """A run-time one can then be required to be aligned. A constant one matters only to a GEMM's loads."""
    found: list[ir.Expr] = []
    for view, known in uses:
        line = _multiplied_out(view.indices[0])
        moves_along = any(line.terms.get(axis) == 1 for axis in axes)
        for term, scale in line.terms.items() if moves_along else ():
            sizes = [factor for factor in factors(term) if known.is_fixed(factor)]
            if len(sizes) == 1 and isinstance(sizes[0], ir.Var) and len(factors(term)) > 1:
                found.append(sizes[0])
            elif term in axes and scale > 1 and has_gemms:
                found.append(ir.const(scale))
    return [pitch for pitch in dict.fromkeys(found) if pitch.dtype is ir.i32]


def _rows(array: ir.Buffer, pitch: ir.Expr, known: Known) -> tuple[ir.Expr, list[ir.Expr]] | None:
    """How many rows the array has, and what that requires."""
    length = ir.as_expr(array.shape[0])
    if length.dtype is not ir.i32 or array.strides[0] != ir.const(1):
        return None
    positive = [pitch > 0] * (known.facts.bounds(pitch)[0] <= 0)
    if (rows := quotient(length, pitch)) is not None:
        return rows, positive
    if isinstance(length, ir.Const) and isinstance(pitch, ir.Const):
        return None
    divisor = ir.call("max", pitch, 1)
    return length // divisor, [*positive, ir.call("eq", length % divisor, 0)]


def _place(view: ir.View, pitch: ir.Expr, known: Known) -> tuple[ir.Expr, ir.Expr] | None:
    (index,) = view.indices
    if view.padding is None or index.dtype is not ir.i32 or any(map(ir.is_wrap, Linear.of(index).terms)):
        return None
    line, row = _multiplied_out(index), Linear({}, 0, ir.i32)
    if isinstance(pitch, ir.Const):
        row, line = line.split(pitch.value)
    for term, scale in line.terms.items():
        if pitch in factors(term) and not isinstance(pitch, ir.Const):
            others = (Counter(factors(term)) - Counter([pitch])).elements()
            row, line = row + Linear.of(_product(others)) * scale, line.without([term])
    place = _spelt(row), _spelt(line)
    return place if known.holds(place[1] >= 0) and known.holds(place[1] < pitch) else None


def _product(parts: Any) -> ir.Expr:
    start: ir.Expr = ir.const(1)
    return math.prod(sorted(parts, key=str), start=start)


def _spelt(line: Linear) -> ir.Expr:
    terms = (Linear.of(_product(factors(term))) * scale for term, scale in line.terms.items())
    return functools.reduce(Linear.__add__, terms, Linear({}, line.offset, ir.i32)).expr()


def _multiplied_out(expr: ir.Expr) -> Linear:
    total = Linear({}, (line := Linear.of(expr)).offset, expr.dtype)
    for term, scale in line.terms.items():
        if isinstance(term, ir.Call) and term.name == "mul":
            total += _multiplied_out(term.args[0]).times(_multiplied_out(term.args[1])) * scale
        else:
            total += Linear.of_term(term) * scale
    return total
