"""The user's own C++. It follows the kernel, which calls it through small functions that are declared ahead of both.

So its macros and names can't meet the kernel's, and an error in it has a comment above it that names its line.
"""

from __future__ import annotations

import os
from collections.abc import Iterator

from tilec import ir
from tilec.codegen.names import identifier
from tilec.codegen.statements import quoted


class ForeignCalls:
    def __init__(self) -> None:
        self._wrappers: dict[tuple[str, str, str], tuple[str, ir.Foreign]] = {}  # by result, parameters and code
        self._sources: dict[ir.Snippet, None] = {}

    def link(self, body: ir.Block) -> ir.Block:
        """The block with each call named after its wrapper."""
        return ir.rewrite_ops(body, lambda op: self._linked(op) if isinstance(op, ir.Foreign) else op)

    def _linked(self, op: ir.Foreign) -> ir.Foreign:
        parameters = ", ".join(f"{_type_of(arg)} tc_{position}" for position, arg in enumerate(op.args))
        key = "void" if op.result is None else op.result.dtype.cuda, parameters, op.code
        name = identifier(f"tc_call{len(self._wrappers)}_{op.function}")
        self._sources |= dict.fromkeys(op.sources)
        return op.replace(function=self._wrappers.setdefault(key, (name, op))[0])

    def declarations(self) -> list[str]:
        return [f"TC_DEVICE {result} {name}({listed});" for (result, listed, _), (name, _) in self._wrappers.items()]

    def definitions(self, files: dict[str, str]) -> Iterator[str]:
        """The path of each file that they quote is added to `files`."""

        def heading(item: ir.Snippet | ir.Foreign) -> list[str]:
            if item.location is None:
                return [""]
            files[os.path.basename(item.location.file)] = item.location.file
            return ["", quoted(item.location)]

        for source in self._sources:
            yield from (*heading(source), source.text.strip("\n"))
        for (result, parameters, code), (name, op) in self._wrappers.items():
            statement = code if op.result is None else f"return tc::foreign::ours<{result}>({code})"
            yield from (*heading(op), f"TC_DEVICE {result} {name}({parameters}) {{", f"  {statement};", "}")


def _type_of(arg: ir.Expr | ir.Pointer) -> str:
    if isinstance(arg, ir.Pointer):
        return f"{'const ' * (not arg.writes)}{arg.element.dtype.cuda}*"
    return arg.dtype.cuda
