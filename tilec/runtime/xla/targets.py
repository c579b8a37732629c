"""A package's handlers, as XLA knows them, and the custom calls that JAX traces to reach them."""

from __future__ import annotations

import functools
import hashlib
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax

from ..device import HOST
from ..package import Package
from ..selection import device_for_package
from .custom_calls import CustomCall, Operand, Request, decoded
from .ffi import Handler

Named = Mapping[str, Any]

# XLA never forgets a handler, and refuses a second of one name. So they outlive any import of a package.
_HANDLERS: dict[tuple[str, str], Handler] = vars(sys).setdefault("_tilec_xla_handlers", {})
_gpu_at = functools.cache(device_for_package)


class Targets:
    def __init__(self, package: Package, module_name: str) -> None:
        self.package = package
        interface = [[entry["name"], entry["params"]] for entry in package.entries.values()]
        name = f"tilec_{hashlib.sha256(json.dumps([module_name, interface]).encode()).hexdigest()[:16]}"
        self._names = {True: name, False: f"{name}_uncaptured"}
        for is_replayable, name in self._names.items():
            for platform in ("cpu", "CUDA"):
                if (name, platform) not in _HANDLERS:
                    handler = _HANDLERS[name, platform] = Handler(self._run, platform != "cpu", is_replayable)
                    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler.pointer), platform)
                _HANDLERS[name, platform].run = self._run

    def call(
        self, kernel: str, dim: Sequence[int] | None, constants: Named, operands: Named, gradients: Named | None = None
    ) -> dict[str, Any]:
        """New values for the arrays that are written, or for the gradients if there are any; and the outputs."""
        request = Request(kernel, dim, {**constants}, _described(operands))
        if gradients is not None:
            request = request._replace(gradients=_described(gradients))
        device = device_for_package(None)
        call = CustomCall(self.package, request, device, device.place)
        given, names = [*operands.values(), *(gradients or {}).values()], [*operands, *(gradients or ())]
        outputs = [param["name"] for param in self.package.entries[kernel]["params"] if param.get("output")]
        types = [(given[slot].dtype, given[slot].shape) for slot in call.written]
        types += [(layout.dtype, layout.shape) for layout in call.outputs]
        launch = jax.ffi.ffi_call(
            self._names[call.is_replayable],
            [jax.ShapeDtypeStruct(shape, dtype) for dtype, shape in [*types, ("uint8", (call.scratch_bytes,))]],
            vmap_method="sequential",
            input_output_aliases={slot: result for result, slot in enumerate(call.written)},
        )
        with jax.named_scope(kernel):
            *results, _ = launch(*given, request=request._replace(scratch_bytes=call.scratch_bytes).encode())
        results = [varying_like(given, result) for result in results]
        return dict(zip([*(names[slot] for slot in call.written), *outputs], results, strict=False))

    def _run(self, request: bytes, operands: list[int], results: list[int], place: int, stream: int) -> None:
        device = device_for_package(place) if place == HOST else _gpu_at(place)  # an emulator follows the settings
        decoded(self.package, request, device, place).run(operands, results, stream)


def varying_like(arrays: Iterable[Any], array: Any) -> Any:
    """Inside shard_map, a type says along which of the mesh's axes a value differs. Here any that `arrays` do."""
    wanted = {axis for other in arrays for axis in jax.typeof(other).manual_axis_type.varying}
    missing = wanted - jax.typeof(array).manual_axis_type.varying
    return jax.lax.pcast(array, tuple(sorted(missing, key=str)), to="varying") if missing else array


def _described(arrays: Named) -> dict[str, Operand]:
    return {name: Operand(array.dtype.name, tuple(map(int, array.shape))) for name, array in arrays.items()}
