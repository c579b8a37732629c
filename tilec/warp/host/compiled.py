"""One program of a kernel, and what runs it. In a warm start the kernel is not evaluated unless its ops are needed."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from tilec import ir
from tilec.autodiff import differentiate
from tilec.autodiff.narrow import with_wide_sums
from tilec.build.jit import JitKernel
from tilec.build.warm import store
from tilec.build.warm.programs import Deferred, Stored, recall, remember
from tilec.diagnostics import UnsupportedError
from tilec.frontend import Function
from tilec.frontend.collector import without_collection
from tilec.frontend.memo import Memo
from tilec.frontend.reads import Reads
from tilec.warp.host.promises import has_settings, with_settings
from tilec.warp.language.syntax.dialect import Options
from tilec.warp.language.syntax.parts import parts_of
from tilec.warp.lowering.keeping import with_procedures
from tilec.warp.lowering.programs import Form, Traced, trace_kernel


class Subject(NamedTuple):
    """The arguments of `trace_kernel`."""

    function: Function
    name: str
    types: Mapping[str, Any]
    form: Form
    options: Options


class Summary(NamedTuple):
    """What every launch needs to know of an evaluation."""

    gradients_taken: tuple[str, ...]
    has_checks: bool
    stored: Stored | None = None


class Compiled:
    """`options` are its module's. `memo` is its kernel's: a `@wp.func_grad` is evaluated with the backward pass."""

    def __init__(self, subject: Subject, options: Mapping[str, Any], memo: Memo) -> None:
        self._subject, self.options, self.memo = subject, options, memo
        self.tried: set[tuple[int, ...]] = set()  # the grids on which its threads have been seen to agree

    # The evaluation.

    def _start_reading(self) -> Reads:
        function, name, types, form, options = self._subject
        return Reads(self.memo, parts_of, (function, name, dict(types), tuple(form), tuple(options)))

    @functools.cached_property
    def _evaluation(self) -> tuple[Traced, Reads]:
        with without_collection(), (reads := self._start_reading()).watching():
            return with_procedures(functools.partial(trace_kernel, *self._subject), self.memo), reads

    @property
    def traced(self) -> Traced:
        return self._evaluation[0]

    @property
    def program(self) -> ir.Program:
        """With every call inlined."""
        return self.traced.program.inlined()

    @functools.cached_property
    def summary(self) -> Summary:
        if "_evaluation" not in vars(self) and (summary := recall(self._start_reading)):
            return Summary(*summary)
        return Summary(self.traced.gradients_taken, bool(self.traced.checks))

    # Its programs.

    @functools.cached_property
    def forward(self) -> JitKernel:
        if has_settings(self.options):
            return self.runner(self.forward_program.inlined())
        source = Deferred(lambda: self.forward_program, self.summary.stored)
        if not self.summary.stored and store.is_open() and (stored := source.stored()):
            remember(self._evaluation[1], self.summary._replace(stored=stored))
        return JitKernel(source)

    @property
    def forward_program(self) -> ir.Program:
        return with_wide_sums(self.traced.program, [f"{name}.grad" for name in self.traced.gradients_taken])

    def differentiated(self) -> ir.Program:
        program = self.program
        with self.memo.active():
            return differentiate(program)

    def runner(self, program: ir.Program) -> JitKernel:
        return JitKernel(with_settings(program, self.options))

    @functools.cached_property
    def has_tiles(self) -> bool:
        body = self.traced.program.kernels[0].body
        is_on_chip = (buffer.scope in (ir.Scope.SHARED, ir.Scope.FRAGMENT) for buffer in ir.find(body, ir.Buffer))
        return any(is_on_chip) or any(op.collective for op in ir.ops_in(body))

    @functools.cached_property
    def _stray_floats(self) -> ir.Buffer | None:
        buffers = ir.find(self.program.kernels, ir.Buffer)
        return next((buffer for buffer in buffers if buffer.absolute and buffer.dtype.is_float), None)

    def require_differentiable(self) -> None:
        """Only a parameter has a gradient, and that of any other array must not silently be lost."""
        if buffer := self._stray_floats:
            message = "no gradient can pass through an array that is a field of a struct in an array"
            hint = "pass that array, or its struct, as an argument; or give the kernel enable_backward=False"
            raise UnsupportedError(message, buffer.location, hint=hint)
