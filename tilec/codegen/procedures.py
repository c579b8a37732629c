"""The procedures that a kernel invokes, as `__device__` functions ahead of it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tilec import ir
from tilec.codegen.names import Names
from tilec.codegen.parameters import parameters_of
from tilec.codegen.statements import Statements, wrapped

NAMESPACE = "fn"  # so that no variable can hide one


class Procedures:
    """They are listed callees first."""

    def __init__(self) -> None:
        self._linked: dict[ir.Procedure, ir.Procedure] = {}
        self._names = Names()

    def __iter__(self) -> Iterator[ir.Procedure]:
        return iter(self._linked.values())

    def link(self, kernel: ir.Kernel) -> ir.Kernel:
        """Give each its C++ name, and pass it the extents and strides that it has come to use."""

        def linked(op: Any) -> Any:
            if not isinstance(op, ir.Invoke):
                return op
            if (written := op.procedure) not in self._linked:
                inner = self.link(kernel.replace(body=written.body))
                used = (param for param in parameters_of(inner) if isinstance(param, ir.Var))
                params = (param for param in (*written.params, *used) if not getattr(param, "absolute", False))
                name = f"{NAMESPACE}::{self._names.declare(written, written.name)}"
                self._linked[written] = ir.Procedure(name, tuple(dict.fromkeys(params)), inner.body)
            procedure, given = self._linked[written], dict(zip(written.params, op.args, strict=True))
            return procedure.invoked(tuple(given.get(param, param) for param in procedure.params), op.location)

        return kernel.with_body(ir.rewrite(kernel.body, linked, ir.Invoke))

    def lines(self, files: dict[str, str]) -> Iterator[str]:
        """The files that they quote are added to `files`."""
        for procedure in self:
            names = Names()
            written = {access.buffer for access in ir.accesses_in(procedure.body) if access.writes}
            params = ", ".join(_declared(param, param in written, names) for param in procedure.params)
            statements = Statements(names, has_mma=False)
            body = [line if line[:1] in "#" else f"  {line}" for line in statements.block(procedure.body)]
            heading = f"TC_FUNCTION void {procedure.name.removeprefix(f'{NAMESPACE}::')}({params}) {{"
            yield from (part for line in (heading, *body, "}", "") for part in wrapped(line))
            files |= statements.files


def _declared(param: ir.Buffer | ir.Var, is_written: bool, names: Names) -> str:
    name = names.declare(param, param.name)
    if isinstance(param, ir.Var):
        return f"{param.dtype.cuda} {name}"
    if param.scope is ir.Scope.LOCAL:
        return f"{param.dtype.cuda} (&{name})[{param.size}]"
    return f"{'const ' * (not is_written)}{param.dtype.cuda}* {name}"
