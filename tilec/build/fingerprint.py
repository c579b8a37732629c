"""A digest that two programs share only if they compute the same thing, whichever process or checkout made them.

Recordings find their kernels by it, so it must stay the same from one release to the next for a program that does.
"""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from tilec import ir
from tilec.diagnostics import Location

DERIVED = "derived-"  # starts the key of a backward program
_ZERO = ir.const(0)


def fingerprint(program: ir.Program) -> str:
    """It covers every field of every node but source positions and documentation.

    That of a derived program covers what it was derived from, so that autodiff is free to derive it otherwise.
    """
    if not (derivation := program.derivation):
        return _digest(program.inlined())
    params = [(param.name, param.buffer.dtype) for param in program.params if isinstance(param, ir.ArrayParam)]
    parts = _digest((derivation.forward, params, derivation.options, derivation.written_adjoints()))
    return DERIVED + hashlib.sha256(parts.encode()).hexdigest()


def first_fingerprint(program: ir.Program) -> str:
    """As release 0.1.0 had it: of a backward program's own ops, and with the path in each message that has one."""
    return _digest(program.derivation.plain() if program.derivation else program.inlined(), with_paths=True)


def _digest(tree: Any, with_paths: bool = False) -> str:
    digests: dict[int, str] = {}  # of the nodes met so far, all of which `tree` keeps alive
    leaves: list[ir.Leaf] = []

    def describe(value: Any) -> str:
        if isinstance(value, Location):
            return "None"
        if isinstance(value, ir.Node):
            if id(value) not in digests:
                digests[id(value)] = hashlib.sha256(describe_node(value).encode()).hexdigest()
            return digests[id(value)]
        if isinstance(value, tuple | list):
            return f"({', '.join(map(describe, value))})"
        if isinstance(value, Mapping):
            return describe(sorted(value.items(), key=lambda item: describe(item[0])))
        if isinstance(value, set | frozenset):
            return repr(sorted(map(describe, value)))
        if isinstance(value, FunctionType):  # an adjoint, which only a backward program depends on
            return value.__qualname__
        return describe_fields(value) if dataclasses.is_dataclass(value) else repr(value)

    def describe_node(node: ir.Node) -> str:
        if not isinstance(node, ir.Leaf):
            return describe_fields(node)
        leaves.append(node)  # two variables may have one name, so they are told apart by when they are first met
        return f"{len(leaves)} {describe_fields(node)}"

    def describe_fields(value: Any) -> str:
        fields = _fields(value)
        if isinstance(value, ir.Print) and not with_paths:
            place = f"{value.location}: ".replace("%", "%%")
            fields = [value.format.removeprefix(place) if field is value.format else field for field in fields]
        return type(value).__name__ + describe(fields)

    return describe(tree)


def _fields(value: Any) -> list[Any]:
    """Its fields as the digest's format has them. What passes set is spelt as it stands before any has run."""
    match value:
        case ir.Kernel():
            written = ("name", "grid", "blocks", "block_dim", "body", "declared_bytes", "asked_block_dim", "convergent")
            unset = (0, 0, 0, False, _ZERO, False, False, (), ())
            return [*(getattr(value, name) for name in written), None, value.annotations, *unset]
        case ir.Buffer():
            declared = (value.name, value.dtype, value.shape, value.scope, None, value.strides, value.absolute)
            return [*declared, 0, value.layout, 0, 0, 0]
        case ir.Pipeline():
            return [value.name, value.depth, "role", False]
        case ir.DType():
            return [value.name, value.kind, value.size, value.cuda]
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, ir.Program):
        for name in ("apart", "sums", "derivation", "written_out", "contracts"):  # not the front end's
            del fields[name]
        fields["doc"] = ""
    if isinstance(value, ir.Foreign):
        del fields["declared"]  # which is read off its text
    if isinstance(value, ir.Op):
        fields = {name: held for name, held in fields.items() if name not in value.marks}
        fields["annotations"] = {**value.annotations, **{name: mark for name, mark in value.marks.items() if mark}}
    return list(fields.values())
