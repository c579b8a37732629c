"""For `tilec tune`: run the tilings that the model ranks best on an example call, check each, and time it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tilec import ir
from tilec.build.compile import ladder_of
from tilec.build.examples import ExampleCall
from tilec.build.jit import JitKernel, target_of
from tilec.build.ladder import PlannedVariant, Tilings
from tilec.build.tuning import Trial
from tilec.diagnostics import TilecError
from tilec.passes.sync.allocation import SharedMemoryError
from tilec.runtime import Array, Device, view_of
from tilec.runtime.dtypes import is_float
from tilec.tiling.choose import Request, rank_tilings
from tilec.tiling.tilings import WRITTEN, Mode

Timer = Callable[[Callable[[], Any], str], float]  # the milliseconds of a run, given the tiling's description too
BEST_FEW = 8
TOLERANCE = 1e-2  # of the difference that regrouped sums make, against the norm of the array


class Trials:
    """A program of several kernels has them tuned one after another, each with the winners so far."""

    def __init__(self, program: ir.Program, call: ExampleCall, mode: Mode, device: Device, timer: Timer) -> None:
        self.program, self.call, self.mode, self.device, self.timer = program, call, mode, device, timer
        target = target_of(device)
        kernels = ladder_of(program, target, mode).specialised().pipeline.tileable(mode)
        request = Request(mode, tuple(call.sizes.items()))
        self.rankings = [rank_tilings(kernel, target, request, thorough=True) for kernel in kernels]
        self._is_repeatable = not any(op.target.dtype.is_float for op in ir.find(program.kernels, ir.Atomic))

    def run(self, on_progress: Callable[[int, int], None]) -> dict[Tilings, Trial]:
        best: Tilings = (WRITTEN,) * len(self.rankings)
        trials = {best: self._trial(best)}
        options = [(at, item) for at, ranking in enumerate(self.rankings) for item in ranking.candidates[:BEST_FEW]]
        for done, (position, candidate) in enumerate(options):
            on_progress(done, len(options))
            if (tilings := (*best[:position], candidate.tiling, *best[position + 1 :])) not in trials:
                trials[tilings] = self._trial(tilings)
                best = min(trials, key=lambda tilings: trials[tilings].rank)
        return trials

    @functools.cached_property
    def _expected(self) -> dict[str, Any]:
        """The written tiling's results. If that doesn't fit, those of the compiler's own choice."""
        try:
            return self._launch("written", ())[2]
        except SharedMemoryError:
            return self._launch(self.mode, ())[2]

    def _trial(self, tilings: Tilings) -> Trial:
        texts = (
            dict(zip((item.tiling for item in ranking.candidates), ranking.descriptions, strict=True)).get(tiling)
            for ranking, tiling in zip(self.rankings, tilings, strict=True)
        )
        trial, expected = Trial({"tiling": "; ".join(text or "as written" for text in texts)}), self._expected
        try:
            variant, run, found = self._launch(self.mode, tilings)
            if variant.tilings != tilings:
                raise TilecError("it does not fit in shared memory, or does not accept these sizes")
            is_exact = self._is_repeatable and self.mode != "auto"
            for name in expected:
                if not _agree(found[name], expected[name], 0 if is_exact else TOLERANCE):
                    raise TilecError(f"its `{name}` differs from that of the written tiling")
            trial.milliseconds = self.timer(run, trial.config["tiling"])
        except TilecError as error:
            trial.failure = error
        return trial

    def _launch(self, mode: Mode, tilings: Tilings) -> tuple[PlannedVariant, Callable[[], Any], dict[str, Any]]:
        """Run it once, on new arguments. Gives the variant, a way to run it again, and the arrays that it wrote."""
        kernel, made_up = JitKernel(self.program), list(self.call.made_up(self.device))
        kernel.mode, kernel.tilings = mode, () if mode == "written" else tilings
        arguments = [argument for param, argument, _ in made_up if "of" not in param]
        grads = {param["of"]: argument for param, argument, _ in made_up if "of" in param}
        start = functools.partial(kernel.backward, grads=grads) if self.program.direction == "backward" else kernel
        run = functools.partial(start, *arguments, dim=self.call.dim, device=self.device)
        returned = run()
        outputs = returned if type(returned) is tuple else [returned] * (returned is not None)
        results: dict[str, Any] = {
            param["name"]: whole for param, _, whole in made_up if whole is not None and param["written"]
        }
        results |= zip((param["name"] for param in kernel.params if param.get("output")), outputs, strict=False)
        assert kernel.latest
        return kernel.latest, run, {name: self._values(result) for name, result in results.items()}

    def _values(self, array: Any) -> Any:
        address, layout, _ = view_of(array)
        values = Array(self.device, address, layout.dtype, layout.shape, layout.strides, owner=array).numpy()
        return values.astype(np.float32 if is_float(layout.dtype) and values.itemsize < 4 else values.dtype)


def _agree(found: Any, expected: Any, tolerance: float) -> bool:
    if np.array_equal(found, expected, equal_nan=found.dtype.kind == "f"):
        return True
    if not tolerance or not np.array_equal(finite := np.isfinite(expected), np.isfinite(found)):
        return False
    found, expected = found[finite].astype(np.float64), expected[finite].astype(np.float64)
    return bool(np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected))
