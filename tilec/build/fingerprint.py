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

_ZERO = ir.const(0)


def fingerprint(program: ir.Program) -> str:
    """It covers every field of every node but source positions and documentation."""
    digests: dict[int, str] = {}  # of the nodes met so far, all of which `program` keeps alive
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
        if isinstance(value, FunctionType):  # an adjoint, which only ever shows in a backward program's own ops
            return value.__qualname__
        return describe_fields(value) if dataclasses.is_dataclass(value) else repr(value)

    def describe_node(node: ir.Node) -> str:
        if not isinstance(node, ir.Leaf):
            return describe_fields(node)
        leaves.append(node)  # two variables may have one name, so they are told apart by when they are first met
        return f"{len(leaves)} {describe_fields(node)}"

    def describe_fields(value: Any) -> str:
        return type(value).__name__ + describe(_fields(value))

    program = program.replace(doc="")
    return describe(program)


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
    if isinstance(value, ir.Program):  # this follows from its kernels
        del fields["apart"]
    if isinstance(value, ir.Op):
        fields = {name: held for name, held in fields.items() if name not in value.marks}
        fields["annotations"] = {**value.annotations, **{name: mark for name, mark in value.marks.items() if mark}}
    return list(fields.values())
