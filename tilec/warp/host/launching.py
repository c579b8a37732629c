"""`wp.launch` and `wp.launch_tiled`: check the arguments, pick their program, and run it or its backward pass."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from tilec.build import recording
from tilec.build.exports import MAX_BLOCK_DIM
from tilec.runtime import traced
from tilec.runtime.cuda.libcuda import CudaError
from tilec.runtime.device import stream_handle
from tilec.warp.host.base_arrays import BaseArray, as_array
from tilec.warp.host.compiled import Compiled
from tilec.warp.host.devices import Device, get_device
from tilec.warp.host.kernels import MAX_TILED_RANK, Kernel
from tilec.warp.host.modules import DEFAULT_BLOCK_DIM
from tilec.warp.host.tape import writes
from tilec.warp.host.tape.launch_steps import LaunchStep, writes_to
from tilec.warp.host.tape.regions import Region
from tilec.warp.language.builtins.unsupported import Absent
from tilec.warp.language.values.annotations import MAX_RANK, ArrayType, is_open, type_name
from tilec.warp.language.values.composites import Composite
from tilec.warp.language.values.descriptors import ArrayField
from tilec.warp.language.values.elements import Element
from tilec.warp.language.values.scalars import describe, is_scalar, type_of
from tilec.warp.language.values.structs import Struct
from tilec.warp.lowering.agreement import disagreement, refuse_sure_disagreement
from tilec.warp.lowering.programs import Form

TRAPPED = (715, 719)  # CUDA_ERROR_ILLEGAL_INSTRUCTION and CUDA_ERROR_LAUNCH_FAILED


@dataclass(eq=False)
class Launch:
    """A launch with its arguments, which can be run again and again."""

    kernel: Kernel
    dim: tuple[int, ...]  # of the whole grid, with the axis of threads
    block_dim: int
    is_tiled: bool
    arguments: list[Any]
    device: Device
    stream: Any = None
    adjoints: list[Any] | None = None  # one for each argument, if it is the backward pass that is launched
    record_tape: bool = True

    def launch(self, stream: Any = None) -> None:
        """Run it. A tape that is recording records it, with the arguments that it has now."""
        if self.adjoints is not None:
            return self.backward(self.adjoints, stream)
        if 0 in self.dim and not recording.is_on():  # libraries launch many kernels that they have no work for
            self._own_values()
            return None
        if (noted := _noted.get()) is not None:
            return noted.append(replace(self, arguments=[*self.arguments]))
        compiled, dim = self._program()
        if compiled.summary.has_checks and dim not in compiled.tried:
            return self._try(compiled, dim, stream)
        self._run(compiled, dim, stream)

    @property
    def signature(self) -> Hashable:
        """Launches that share it mostly need the same code."""
        layouts = ((value.shape, value.strides) for value in self._own_values() if isinstance(value, BaseArray))
        return self.kernel, self.dim, self.block_dim, self.is_tiled, *layouts

    def compile(self) -> None:
        """Leave its code in the cache."""
        compiled, dim = self._program()
        values = self._checked_values(compiled)
        natives = [part for value in values for part in (value.parts if isinstance(value, BaseArray) else [value])]
        compiled.forward.compile_for(natives, dim, self.device.native)

    def _try(self, compiled: Compiled, dim: tuple[int, ...], stream: Any) -> None:
        """A GPU reports a trap at some later call, and not its cause. So a kernel's very first launch is waited for."""
        refuse_sure_disagreement(compiled.traced.program, compiled.traced.checks, dim)
        handle = None if (chosen := self._stream(stream)) is None else stream_handle(chosen)
        if waits := not compiled.tried and self.device.can_wait(handle):
            self.device.native.synchronize()  # an earlier kernel's fault is not this one's
        self._run(compiled, dim, stream)
        try:
            if waits:
                self.device.native.synchronize()
        except CudaError as error:
            if error.status not in TRAPPED:
                raise
            raise disagreement(*next(iter(compiled.traced.checks.items()))) from error
        compiled.tried.add(dim)

    def _run(self, compiled: Compiled, dim: tuple[int, ...], stream: Any) -> None:
        values, stream = self._checked_values(compiled), self._stream(stream)
        natives: list[Any] = []
        if (graph := self.device.capture) and (owner := getattr(graph, "device", self.device)) != self.device:
            raise RuntimeError(f"the emulator is capturing {owner}, and can't launch on {self.device} until that ends")
        is_watched = writes.recording is not None or graph is not None
        for value in values:
            if isinstance(value, BaseArray):
                if value.backing.is_observed and not is_watched and writes_to(compiled, len(natives), len(value.parts)):
                    is_watched = writes.review(value.backing)
                    value.backing.bump_versions()
                natives += value.parts
            else:
                natives.append(value)
        if not is_watched:
            compiled.forward.launch(natives, dim, stream, self.device.native)
            return
        is_recorded = self.record_tape and writes.recording is not None
        step = self._step(compiled, dim, values, stream, is_recorded)
        with writes.performing(step, is_recorded):
            step.run(natives)

    def run_unreported(self) -> None:
        """For a caller that tells the tapes of the write itself."""
        compiled, dim = self._program()
        natives = [part for value in self._checked_values(compiled) for part in value.parts]
        compiled.forward.launch(natives, dim, self._stream(None), self.device.native)

    def backward(self, adjoints: Sequence[Any] | None = None, stream: Any = None) -> None:
        """Run the backward pass on these gradients, or on those that the arrays have now."""
        if not self.kernel.option("enable_backward"):
            raise RuntimeError(f"the kernel `{self.kernel.key}` has no backward pass, as enable_backward is False")
        compiled, dim = self._program()
        compiled.require_differentiable()
        values = self._checked_values(compiled)
        step = self._step(compiled, dim, values, self._stream(stream), is_recorded=True)
        given = [None] * len(values) if adjoints is None else self._flat(adjoints)
        gradients: dict[str, Region] = {}
        for (name, kind), value, adjoint in zip(self.kernel.flat_types, values, given, strict=False):
            if isinstance(value, BaseArray) and (gradient := value.grad if adjoint is None else adjoint) is not None:
                regions = self._array(f"the gradient of `{name}`", kind, gradient).regions
                parts = zip(kind.dtype._parts_, regions, strict=True)
                gradients |= {name + part.path: region for part, region in parts if part.dtype.is_float}
        if gradients:
            step.backward_alone(gradients)

    def set_dim(self, dim: Any) -> None:
        self.dim = _grid(dim, self.block_dim if self.is_tiled else None)

    def set_params(self, values: Sequence[Any]) -> None:
        for index, value in enumerate(values):
            self.set_param_at_index(index, value)

    def set_param_at_index(self, index: int, value: Any, adjoint: bool = False) -> None:
        if (values := self.adjoints if adjoint else self.arguments) is None:
            raise ValueError(f"this launch of `{self.kernel.key}` is a forward one, and has no adjoints")
        values[index] = value

    def set_param_by_name(self, name: str, value: Any, adjoint: bool = False) -> None:
        if name not in self.kernel.types:
            raise ValueError(f"`{self.kernel.key}` has no parameter `{name}`")
        self.set_param_at_index(list(self.kernel.types).index(name), value, adjoint)

    set_params_from_ctypes = set_params
    set_param_at_index_from_ctype, set_param_by_name_from_ctype = set_param_at_index, set_param_by_name

    def _step(
        self, compiled: Compiled, dim: tuple[int, ...], values: list[Any], stream: Any, is_recorded: bool
    ) -> LaunchStep:
        named = dict(zip((name for name, _ in self.kernel.flat_types), map(_by_value, values), strict=False))
        named |= zip([f"{name}.grad" for name in compiled.summary.gradients_taken], values[len(named) :], strict=True)
        handle = None if stream is None else stream_handle(stream)
        return LaunchStep(self.kernel, compiled, dim, named, self.device, handle, is_recorded)

    def _program(self) -> tuple[Compiled, tuple[int, ...]]:
        form = _form(self.dim, self.block_dim, self.is_tiled)
        return self.kernel.compiled(form), self.dim[: form.rank]

    def _stream(self, stream: Any) -> Any:
        return stream or self.stream or self.device.stream_handle

    def _flat(self, values: Sequence[Any]) -> Sequence[Any]:
        """The values with their structs taken apart, to match the kernel's `flat_types`."""
        if not self.kernel.takes_structs:
            return values
        pairs = zip(self.kernel.types.items(), values, strict=True)
        return [field for (name, kind), value in pairs for field in self._fields(name, kind, value)]

    def _fields(self, name: str, kind: Any, value: Any) -> Iterator[Any]:
        if isinstance(kind, type) and issubclass(kind, ArrayField):
            kind = kind._kind_
        if isinstance(kind, ArrayType) and kind.is_indexed:
            if _is_indexed(value) and value.type != kind:
                raise ArgumentError(f"{self.kernel.key}: argument `{name}` must be {kind}, not {value.type}")
            plain = None if isinstance(value, ArrayField) else value
            yield from value.as_arguments() if _is_indexed(value) else [plain, *[None] * kind.ndim]
        elif not (isinstance(kind, type) and issubclass(kind, Struct)):
            yield None if isinstance(value, ArrayField) else value
        elif value is None or isinstance(value, kind):
            for field, own in kind._fields_.items():
                yield from self._fields(name, own, getattr(value, field, None))
        else:
            raise TypeError(f"{self.kernel.key}: argument `{name}` must be {kind.__name__}, not {describe(value)}")

    def _checked_values(self, compiled: Compiled) -> list[Any]:
        """A value for each of the kernel's `flat_types`, and then the gradients that it takes."""
        values = self._own_values()
        if taken := compiled.summary.gradients_taken:
            values += map(self._own_gradients().__getitem__, taken)
        return values

    def _own_values(self) -> list[Any]:
        values: list[Any] = []
        for (name, kind), value in zip(self.kernel.flat_types, self._flat(self.arguments), strict=True):
            if isinstance(value, BaseArray) and value.type == kind:
                values.append(value)
            elif isinstance(kind, ArrayType):
                values.append(self._array(f"argument `{name}`", kind, value))
            elif isinstance(value, BaseArray) or (isinstance(value, Composite) and not isinstance(value, kind)):
                raise TypeError(f"{self.kernel.key}: argument `{name}` must be {kind.__name__}, not {describe(value)}")
            else:
                values.append(kind(value) if issubclass(kind, Composite) else value)
        return values

    def _own_gradients(self) -> dict[str, BaseArray]:
        """The `.grad` of each part of each array. Where there is none an empty one stands in, and takes no writes."""
        return {
            name + part.path: self._array(f"the gradient of `{name}`", kind, getattr(value, "grad", None)).part(index)
            for (name, kind), value in zip(self.kernel.flat_types, self._flat(self.arguments), strict=True)
            if isinstance(kind, ArrayType)
            for index, part in enumerate(kind.dtype._parts_)
        }

    def _array(self, subject: str, kind: ArrayType, value: Any) -> BaseArray:
        if value is None:
            return BaseArray(None, kind.dtype, (0,) * kind.ndim, ptr=0, device=self.device)
        try:
            found = value if isinstance(value, BaseArray) else as_array(BaseArray, value, kind.dtype)
        except (TypeError, ValueError) as error:
            raise TypeError(f"{self.kernel.key}: {subject} must be {kind}: {error}") from None
        if found.type != kind:
            raise ArgumentError(f"{self.kernel.key}: {subject} must be {kind}, not {found.type}")
        return found


_noted: ContextVar[list[Launch] | None] = ContextVar("noted", default=None)


@contextmanager
def noting_launches() -> Iterator[list[Launch]]:
    """Forward launches are listed, in place of being run."""
    noted: list[Launch] = []
    token = _noted.set(noted)
    try:
        yield noted
    finally:
        _noted.reset(token)


class ArgumentError(TypeError, RuntimeError):
    """Warp reports a wrong argument as a RuntimeError."""


def _is_indexed(value: Any) -> bool:
    return hasattr(value, "as_arguments")


def _by_value(value: Any) -> Any:
    """A number that is held in an array with no axes may be changed before the backward pass."""
    return value.item() if getattr(value, "ndim", None) == 0 and not isinstance(value, Element) else value


@functools.lru_cache(maxsize=1024)
def _form(dim: tuple[int, ...], block_dim: int, is_tiled: bool) -> Form:
    if dim[-1] == block_dim:
        return Form(block_dim, len(dim) - 1, tiled=True, trusted=not is_tiled)
    threads = math.prod(dim)
    return Form(block_dim, len(dim), False, True, partial=threads % block_dim > 0, huge=threads + block_dim >= 2**31)


def _grid(dim: Any, threads: int | None) -> tuple[int, ...]:
    extents = tuple(map(operator.index, dim if hasattr(dim, "__len__") else (dim,)))
    highest = MAX_RANK if threads is None else MAX_TILED_RANK
    if not 1 <= len(extents) <= highest or not all(0 <= extent < 2**31 for extent in extents):
        raise ValueError(f"dim must be 1 to {highest} extents, each from 0 to 2**31 - 1, not {dim}")
    return extents if threads is None else (*extents, threads)


def _argument_type(kernel: Kernel, name: str, value: Any) -> Any:
    if not is_open(declared := kernel.types[name]):
        return declared
    if isinstance(value, Element) or is_scalar(value):
        return type_of(value)
    try:
        return (value if isinstance(value, BaseArray) or _is_indexed(value) else as_array(BaseArray, value)).type
    except TypeError:
        message = f"{kernel.key}: argument `{name}` must be {type_name(declared)}, not {describe(value)}"
        raise TypeError(message) from None


def launch(
    kernel: Kernel,
    dim: Any,
    inputs: Sequence[Any] = (),
    outputs: Sequence[Any] = (),
    adj_inputs: Sequence[Any] = (),
    adj_outputs: Sequence[Any] = (),
    device: Any = None,
    stream: Any = None,
    adjoint: bool = False,
    record_tape: bool = True,
    record_cmd: bool = False,
    max_blocks: int = 0,
    block_dim: int | None = None,
    *,
    _is_tiled: bool = False,
) -> Launch | None:
    """Run a kernel once for each point of `dim`, in blocks of `block_dim`, on `inputs` followed by `outputs`.

    With `adjoint` it runs the backward pass. With `record_cmd` it runs nothing, and returns the launch for later.
    """
    if traced.is_traced():
        arrays, where = (inputs, outputs, adj_inputs, adj_outputs), (device, stream)
        manner = adjoint, record_tape, record_cmd, max_blocks, block_dim
        return traced.outside_the_graph(launch, kernel, dim, *arrays, *where, *manner, _is_tiled=_is_tiled)
    if not isinstance(kernel, Kernel):
        if isinstance(kernel, Absent):
            kernel()
        raise TypeError(f"expected a kernel, but got {type(kernel).__name__}; decorate the function with @wp.kernel")
    if not 1 <= (block_dim := DEFAULT_BLOCK_DIM if block_dim is None else operator.index(block_dim)) <= MAX_BLOCK_DIM:
        raise ValueError(f"block_dim must be from 1 to {MAX_BLOCK_DIM}, not {block_dim}")
    arguments, adjoints = [*inputs, *outputs], [*adj_inputs, *adj_outputs]
    for given in (arguments, adjoints) if adjoint and adjoints else (arguments,):
        if len(given) != len(kernel.types):
            raise ArgumentError(f"{kernel.key} takes the arguments ({', '.join(kernel.types)}), but got {len(given)}")
    if kernel.is_generic:
        pairs = zip(kernel.types, arguments, strict=True)
        types = tuple(_argument_type(kernel, name, value) for name, value in pairs)
        kernel = kernel.overloads.get(types) or kernel.instance(types)
    grid, place = _grid(dim, block_dim if _is_tiled else None), getattr(stream, "device", None)
    device = get_device(place if isinstance(place, Device) else device)
    command = Launch(kernel, grid, block_dim, _is_tiled, arguments, device, stream, record_tape=record_tape)
    if adjoint:
        command.adjoints = adjoints or [None] * len(arguments)
    if record_cmd:
        return command
    command.launch()
    return None


def launch_tiled(kernel: Kernel, dim: Any, *args: Any, block_dim: int, **options: Any) -> Launch | None:
    """As `launch`, with one block of `block_dim` threads for each point of `dim`."""
    options.update(block_dim=block_dim, _is_tiled=True)
    return launch(kernel, dim, *args, **options)
