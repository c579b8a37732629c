"""A kernel as a callable. A call reads its arguments, looks up the plan for their signature, and runs it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from . import pytorch
from .binding import Argument, Binding, Entry, SizeVaries, common_place
from .device import Device, stream_handle
from .dtypes import number_checker
from .expressions import Expression, Scope, Slot, symbols_in
from .hints import Gradients
from .plan import Plan, Variant
from .views import Layout, View, view_of

MAX_PLANS = 1024
_tensor_types: set[type] = set()  # torch.Tensor and its subclasses, as calls reveal them


class _Remembered(NamedTuple):
    plan: Plan
    current_stream: Callable[[], int]
    has_tensors: bool
    is_stale: Callable[[], bool] | None  # for calls whose device depends on settings, and not on the arrays


class Kernel:
    """`variants(device, direction, rank)` gives the variants to try, in order, for a `dim=` of that length."""

    def __init__(
        self,
        name: str,
        params: Sequence[Entry],
        variants: Callable[[Device, str, int | None], Iterable[Variant]],
        choose_device: Callable[[int | None], Device],
    ) -> None:
        self.name, self.params = name, params
        self._variants, self._choose_device = variants, choose_device
        self._inputs = [param for param in params if not param.get("output")]
        self._arrays = [param for param in params if param["kind"] == "array"]
        self._scalar_readers = [
            None if param["kind"] == "array" else _scalar_reader(param, self._subject(param)) for param in self._inputs
        ]
        # An integer that the size of an array or a workspace depends on is part of the signature.
        self._sizes = {symbol for param in self._arrays for symbol in _size_symbols(param)}
        self._plans: dict[tuple[Any, ...], _Remembered] = {}

    def __call__(self, *arguments: Any, dim: Any = None, stream: Any = None, device: Device | None = None) -> Any:
        return self.launch(arguments, dim, stream, device)

    def backward(
        self, *arguments: Any, grads: Gradients, dim: Any = None, stream: Any = None, device: Device | None = None
    ) -> None:
        """Add to the gradients of the inputs, given those of the arrays that the kernel writes."""
        self.launch(arguments, dim, stream, device, self._gradient_list(grads))

    def launch(
        self,
        arguments: Sequence[Any],
        dim: Any = None,
        stream: Any = None,
        device: Device | None = None,
        gradients: Sequence[Any] | None = None,
    ) -> Any:
        """Every call passes through here, so it does as little as it can, in one function."""
        if len(arguments) != len(self._inputs):
            names = ", ".join(param["name"] for param in self._inputs)
            raise TypeError(f"{self.name} takes {len(self._inputs)} argument(s) ({names}), but got {len(arguments)}")
        if dim is not None and type(dim) is not tuple:
            dim = tuple(dim) if isinstance(dim, Iterable) else (dim,)
        if stream is not None:
            stream = stream_handle(stream)
        readers = self._scalar_readers
        if gradients is not None:
            arguments, readers = (*arguments, *gradients), readers + [None] * len(gradients)

        signature: list[Any] = [dim, device]
        values: list[Any] = []
        owners_streams: tuple[int, ...] = ()
        for read_scalar, argument in zip(readers, arguments):  # noqa: B905 (`strict` is slow, and counted above)
            if read_scalar:
                read_scalar(argument, self._sizes, signature, values)
                continue
            if type(argument) in _tensor_types:
                try:
                    layout = argument.dtype, argument.shape, argument.stride(), argument.device, argument.is_neg()
                    values.append(argument.data_ptr())
                    signature.append(layout)
                    continue
                except RuntimeError:
                    pass  # a tensor without strides, which the general path explains
            position = len(signature) - 2
            if argument is None and position >= len(self._inputs):
                values.append(0)
                signature.append(None)
                continue
            view = self._view(position, argument, stream)
            values.append(view.address)
            signature.append(view.layout)
            if view.stream is not None:
                owners_streams += (view.stream,)

        key = tuple(signature)
        remembered = self._plans.get(key)
        if remembered is None or (remembered.is_stale and remembered.is_stale()):
            remembered = self._remember(key, arguments, len(values), gradients is not None)
        plan, current_stream, has_tensors, _ = remembered

        device = plan.device
        if stream is None:
            stream = owners_streams[0] if owners_streams and not has_tensors else current_stream()
        if device.capture:
            stream = stream or device.current_stream()
            device.keep(arguments)
        for other in owners_streams:
            device.wait(stream, other)
        try:
            return plan.run(values, stream)
        except SizeVaries as varies:
            self._sizes.update(varies.args)
            return self.launch(arguments[: len(self._inputs)], dim, stream, signature[1], gradients)

    def _subject(self, param: Entry, is_gradient: bool = False) -> str:
        return f"{self.name}: {'the gradient of' if is_gradient else 'argument'} `{param['name']}`"

    def _view(self, position: int, argument: Any, stream: int | None) -> View:
        """Positions count the inputs, and then a gradient for each array."""
        if pytorch.is_tensor(argument):
            _tensor_types.add(type(argument))
        try:
            return view_of(argument, stream)
        except (TypeError, ValueError) as error:
            subject = self._subject([*self._inputs, *self._arrays][position], position >= len(self._inputs))
            raise (TypeError if isinstance(error, TypeError) else ValueError)(f"{subject} {error}") from None

    def _gradient_list(self, grads: Gradients) -> list[Any]:
        """A gradient, or None, for each array parameter."""
        if not isinstance(grads, Mapping):
            if not isinstance(grads, list | tuple) or len(grads) != len(self.params):
                names = ", ".join(param["name"] for param in self.params)
                raise TypeError(f"{self.name}: grads= must be a dict by name, or have an entry for each of {names}")
            grads = {param["name"]: gradient for param, gradient in zip(self.params, grads, strict=True)}
        names_of_arrays = [param["name"] for param in self._arrays]
        for name, gradient in grads.items():
            if name not in names_of_arrays and gradient is not None:
                raise TypeError(f"{self.name}: grads= has `{name}`, but the arrays are {', '.join(names_of_arrays)}")
        return [grads.get(name) for name in names_of_arrays]

    def _remember(
        self, key: tuple[Any, ...], arguments: Sequence[Any], value_count: int, is_backward: bool
    ) -> _Remembered:
        """Check a call of a new signature, and plan for it."""
        dim, chosen_device, *items = key
        if dim is not None:
            dim = tuple(map(number_checker("int64", f"{self.name}: each entry of dim="), dim))
            if min(dim, default=0) < 0:
                raise ValueError(f"{self.name}: dim= cannot be negative, but is {dim}")
        inputs, gradients, scalars = self._sort_arguments(items, arguments)
        place = common_place([*inputs, *gradients.values()])
        device = chosen_device or self._choose_device(place)
        binding = Binding(device, Scope(device.sm_count))
        for name, symbol, value in scalars:
            binding.scope.symbols[symbol], binding.origins[symbol] = value, name
        binding.add(inputs, will_write=not is_backward)

        def variants() -> Iterable[Variant]:
            return self._variants(device, "backward" if is_backward else "forward", None if dim is None else len(dim))

        outputs = [param for param in self.params if param.get("output")]
        plan = Plan(
            self.name, binding, outputs, value_count, variants, functools.partial(_bind_variant, dim, gradients)
        )

        has_tensors = not device.is_emulator and any(map(pytorch.is_tensor, arguments))
        follows_settings = chosen_device is None and (device.is_emulator or place is None)
        if len(self._plans) >= MAX_PLANS:
            self._plans.clear()
        remembered = self._plans[key] = _Remembered(
            plan,
            pytorch.stream_getter(device.place) if has_tensors else device.current_stream,
            has_tensors,
            (lambda: self._choose_device(place) is not device) if follows_settings else None,
        )
        return remembered

    def _sort_arguments(
        self, items: Sequence[Any], arguments: Sequence[Any]
    ) -> tuple[list[Argument], dict[str, Argument], list[tuple[str, str, Expression]]]:
        """The arrays, the gradients by their arrays' names, and (parameter, symbol, value) for the scalars."""
        inputs, gradients, scalars, slot = [], {}, [], 0
        for position, (param, item) in enumerate(zip([*self._inputs, *self._arrays], items, strict=False)):
            if param["kind"] == "scalar":
                for index, symbol in enumerate(param["symbols"]):
                    scalars.append((param["name"], symbol, Slot(slot) if item is None else item[index]))
                    slot += 1
                continue
            is_gradient = position >= len(self._inputs)
            if item is None:
                layout = Layout(param["dtype"], (0,) * len(param["shape"]), (0,) * len(param["shape"]), None)
            elif pytorch.is_tensor(arguments[position]):
                layout = self._view(position, arguments[position], None).layout
            else:
                layout = item
            argument = Argument(param, layout.normalised(), Slot(slot), self._subject(param, is_gradient), item is None)
            if is_gradient:
                gradients[param["name"]] = argument
            else:
                inputs.append(argument)
            slot += 1
        return inputs, gradients, scalars


def _size_symbols(array: Entry) -> Iterable[str]:
    return (symbol for size in (*array["shape"], *array.get("strides", ())) for symbol in symbols_in(size))


def _scalar_reader(param: Entry, subject: str) -> Callable[[Any, set[str], list[Any], list[Any]], None]:
    """A function that adds a scalar's components to a call's values, and one item to its signature."""
    check = number_checker(param["dtype"], subject)
    shape, symbols = tuple(param["shape"]), param["symbols"]

    def read_number(argument: Any, sizes: set[str], signature: list[Any], values: list[Any]) -> None:
        values.append(number := check(argument))
        signature.append((number,) if symbols[0] in sizes else None)

    def components(value: Any, axis: int = 0) -> list[float]:
        if axis == len(shape):
            return [check(value)]
        if not hasattr(value, "__len__") or len(value) != shape[axis]:
            raise ValueError(f"{subject} must have the shape {shape}")
        return [number for index in range(shape[axis]) for number in components(value[index], axis + 1)]

    def read_components(argument: Any, sizes: set[str], signature: list[Any], values: list[Any]) -> None:
        values += (numbers := components(argument))
        signature.append(None if sizes.isdisjoint(symbols) else tuple(numbers))

    return read_components if shape else read_number


def _bind_variant(
    dim: Sequence[int] | None, gradients: Mapping[str, Argument], variant: Entry, binding: Binding
) -> None:
    """Bind the symbols that belong to one variant: those of `dim=`, and of the gradients."""
    binding.scope.symbols.update(zip(variant.get("dim") or (), dim or (), strict=True))
    for param in variant.get("gradients", ()):
        given = gradients[param["of"]]
        argument = Argument(param, given.layout, given.address, given.subject)
        if given.is_absent:
            binding.add_unchecked(argument)
            continue
        if given.layout.shape != (shape := binding.arguments[param["of"]].layout.shape):
            raise ValueError(f"{given.subject} has shape {given.layout.shape}, but must have {shape}")
        binding.add([argument])
