"""A kernel as a callable. A call reads its arguments, looks up the plan for their signature, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import pytorch
from ..arrays.array import Array
from ..arrays.loans import Loan
from ..arrays.views import Layout, View, view_of
from ..cuda.captures import RUNNING as RUNNING_CAPTURES
from ..device import Device, stream_handle
from ..dtypes import number_checker
from ..hints import Gradients
from ..manifest.entries import Entry
from ..manifest.expressions import Expression, Scope, Slot, symbols_in
from .binding import Argument, Binding, SizeVaries, common_place
from .call import Call
from .ordering import run_in_order
from .plan import Plan, Variant
from .scalars import scalar_reader
from .shortcut import Shortcut, Test, never

MAX_PLANS = 1024
_tensor_types: set[type] = set()  # torch.Tensor and its subclasses, as calls reveal them


@dataclass(slots=True, eq=False)
class _Signature:
    """What is remembered about the calls that have the same types, shapes, strides, `dim` and device."""

    plan: Plan
    dim: tuple[int, ...] | None
    chosen_device: Device | None
    shortcut: Shortcut | None
    values_of: Test
    current_stream: Callable[[], int]
    has_tensors: bool
    written: list[int]  # positions, which count the inputs and then the gradients
    is_stale: Callable[[], bool] | None  # for calls whose device depends on settings, and not on the arrays
    launch_again: Test | None = None  # does a whole call, if it is a repeat
    launch_alike: Test | None = None  # the same, for `Kernel.repeat`
    attempt: Expression = None  # the plan's, which `launch_again` was made from
    follower: _Signature | None = None  # that of the next call, the last time; a model's layers come round in order

    def follow_plan(self) -> None:
        self.attempt, self.launch_again, self.launch_alike = self.plan.attempt, None, None
        if self.attempt and self.shortcut and not self.is_stale:
            self.launch_again = self.shortcut.to_launch(self.plan, self.current_stream)


class Kernel:
    """`form(direction, rank)` gives the form of calls with a `dim=` of that length.

    `variants(call)` gives the variants to try for a call that has passed its form's checks, best first. It is asked
    only when no variant that it gave earlier serves the call.
    """

    def __init__(
        self,
        name: str,
        params: Sequence[Entry],
        form: Callable[[str, int | None], Entry],
        variants: Callable[[Call], Iterable[Variant]],
        choose_device: Callable[[int | None], Device],
    ) -> None:
        self.name, self.params = name, params
        self.trace_key = pytorch.traceable(self)
        self._form_of, self._variants, self._choose_device = form, variants, choose_device
        self._inputs = [param for param in params if not param.get("output")]
        self._arrays = [param for param in params if param["kind"] == "array"]
        self._scalar_readers = [
            None if param["kind"] == "array" else scalar_reader(param, self._subject(param)) for param in self._inputs
        ]
        self._check_extent = number_checker("int64", f"{name}: each entry of dim=")
        # An integer that the size of an array or a workspace depends on is part of the signature.
        self._sizes = {symbol for param in self._arrays for symbol in _size_symbols(param)}
        self._plans: dict[tuple[Any, ...], _Signature] = {}
        self._last: _Signature | None = None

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
        """Every call passes through here, so it does as little as it can."""
        if dim is not None and type(dim) is not tuple:
            dim = tuple(dim) if type(dim) is list else (dim,) if type(dim) is int else self._extents(dim)

        last = self._last
        known = last and (last.follower or last)
        values = loans = None
        if known and gradients is None and dim == known.dim and device is known.chosen_device:
            again = known.launch_again
            if again is None or stream is not None or RUNNING_CAPTURES or known.plan.device.capture:
                values = known.values_of(arguments)
            elif done := again(arguments):
                self._last = known
                return done[0]
        if stream is not None:
            stream = stream_handle(stream)
        if not known or not values or (known.is_stale and known.is_stale()):
            known, values, loans = self._look_up(arguments, gradients, dim, stream, device)
            if last:
                last.follower = known
        self._last = known

        plan, current = known.plan, known.current_stream()
        try:
            if plan.device.capture:
                plan.device.keep(arguments, gradients, loans)
            elif (stream is None or stream == current) and not loans and not RUNNING_CAPTURES:
                if plan.attempt is not known.attempt:
                    known.follow_plan()
                return plan.run(values, current)
            return run_in_order(plan, values, loans or (), current, stream, known.has_tensors)
        except SizeVaries as varies:
            self._sizes.update(varies.args)
            self._plans, self._last = {}, None
            return self.launch(arguments, dim, stream, device, gradients)

    def repeat(self, arguments: Sequence[Any], dim: Any) -> Any:
        """Launch the call if it comes in its turn, and is exactly like one that was `remembered`.

        It gives the result in a tuple, or else something false.
        """
        last = self._last
        known = last and (last.follower or last)
        if not known or not (again := known.launch_alike) or dim != known.dim:
            return None
        if RUNNING_CAPTURES or known.plan.device.capture or not (done := again(arguments)):
            return None
        self._last = known
        return done

    def remember(self, arguments: Sequence[Any]) -> None:
        """Let `repeat` accept the like of the latest call, which had these arguments, and no device of its own."""
        known = self._last
        if not known or known.launch_alike or not (known.launch_again and known.shortcut) or known.chosen_device:
            return
        if known.values_of(arguments):  # or another thread has called since
            known.launch_alike = known.shortcut.exactly_like(arguments).to_launch(known.plan, known.current_stream)

    def _look_up(
        self,
        arguments: Sequence[Any],
        gradients: Sequence[Any] | None,
        dim: Any,
        stream: int | None,
        device: Device | None,
    ) -> tuple[_Signature, list[Any], list[Loan | None]]:
        """A call's signature, its values, and the loans of its arrays, but for torch's. It notes the call's writes."""
        if len(arguments) != len(self._inputs):
            names = ", ".join(param["name"] for param in self._inputs)
            raise TypeError(f"{self.name} takes {len(self._inputs)} argument(s) ({names}), but got {len(arguments)}")
        readers = self._scalar_readers
        if gradients is not None:
            arguments, readers = (*arguments, *gradients), readers + [None] * len(gradients)
        items: list[Any] = []
        values: list[Any] = []
        loans: list[Loan | None] = []
        tensors: dict[int, Any] = {}
        for read_scalar, argument in zip(readers, arguments):  # noqa: B905 (`strict` is slow, and they were counted)
            if read_scalar:
                items.append(read_scalar(argument, self._sizes, values))
                continue
            if type(argument) in _tensor_types:
                try:
                    item = argument.dtype, argument.shape, argument.stride(), argument.device, argument.is_neg()
                    if (address := argument.data_ptr()) > pytorch.SURELY_AN_ADDRESS or pytorch.has_memory(argument):
                        tensors[len(items)] = argument
                        values.append(address)
                        items.append(item)
                        continue
                except RuntimeError:
                    pass  # `_view` says what is wrong
            if argument is None and len(items) >= len(self._inputs):
                values.append(0)
                items.append(None)
                continue
            if type(argument) is Array and argument.address:
                address, layout, loan = argument.view
            else:
                address, layout, loan = self._view(len(items), argument, stream)
            if loan is None or loan.tensor is None:
                loans.append(loan)
            else:
                tensors[len(items)] = loan.tensor
            values.append(address)
            items.append(layout)

        if tensors and stream is None and any(loans):
            # For torch's stream, which the others may not share.
            loans.append(Loan(tensor=next(iter(tensors.values()))))

        key = dim, device, gradients is not None, *items
        try:
            known = self._plans.get(key)
        except TypeError:  # `dim` holds arrays or lists
            known = None
        if known is None or (known.is_stale and known.is_stale()):
            # Only plain integers are remembered: a tensor in `dim` hashes the same after its value has changed.
            key = None if dim is None else self._extents(dim), *key[1:]
            known = self._plans.get(key)
            if known is None or (known.is_stale and known.is_stale()):
                if len(self._plans) >= MAX_PLANS:
                    self._plans = {}
                known = self._plans[key] = self._check(key, arguments, len(values))
        if tensors and (changed := [tensors[position] for position in known.written if position in tensors]):
            pytorch.version_bumper()(changed)
        return known, values, loans

    def _extents(self, dim: Any) -> tuple[int, ...]:
        """`dim=` as plain integers."""
        entries = dim if isinstance(dim, Iterable) and getattr(dim, "ndim", None) != 0 else [dim]
        return tuple(map(int, map(self._check_extent, entries)))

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

    def _check(self, key: tuple[Any, ...], arguments: Sequence[Any], value_count: int) -> _Signature:
        """Check a call of a new signature, and plan for it."""
        dim, chosen_device, is_backward, *items = key
        inputs, gradients, scalars = self._sort_arguments(items, arguments)
        place = common_place([*inputs, *gradients.values()])
        device = chosen_device or self._choose_device(place)
        direction = "backward" if is_backward else "forward"
        form = self._form_of(direction, None if dim is None else len(dim))
        symbols = scalars | dict(zip(form["dim"] or (), dim or (), strict=True))
        binding = Binding(self.name, device, direction, dim, Scope(device.sm_count, symbols, sizes=form["sizes"]))
        for argument in inputs:
            binding.add(argument, will_write=argument.param["written"] and not is_backward)
        binding.add_gradients(form["gradients"], gradients)
        outputs = [param for param in self.params if param.get("output") and not is_backward]
        plan = Plan(binding, form["checks"], outputs, value_count, self._variants)

        has_tensors = not device.is_emulator and any(map(pytorch.is_tensor, arguments))
        follows_settings = chosen_device is None and (device.is_emulator or place is None)
        subjects = [self._subject(param) for param in self._inputs]
        has_shortcut = not is_backward and Shortcut.serves(self._inputs, arguments)
        shortcut = Shortcut(self._inputs, subjects, arguments, items) if has_shortcut else None
        return _Signature(
            plan,
            dim,
            chosen_device,
            shortcut=shortcut,
            values_of=shortcut.to_values() if shortcut else never,
            current_stream=pytorch.stream_getter(device.place) if has_tensors else device.current_stream,
            has_tensors=has_tensors,
            written=self._written(form),
            is_stale=(lambda: self._choose_device(place) is not device) if follows_settings else None,
        )

    def _written(self, form: Entry) -> list[int]:
        if form["direction"] == "forward":
            return [position for position, param in enumerate(self._inputs) if param.get("written")]
        names = {param["of"] for param in form["gradients"] if param["written"]}
        return [position for position, param in enumerate(self._arrays, len(self._inputs)) if param["name"] in names]

    def _sort_arguments(
        self, items: Sequence[Any], arguments: Sequence[Any]
    ) -> tuple[list[Argument], dict[str, Argument], dict[str, Expression]]:
        """The arrays, the gradients by their arrays' names, and the scalars by their symbols."""
        inputs, gradients, scalars, slot = [], {}, {}, 0
        for position, (param, item) in enumerate(zip([*self._inputs, *self._arrays], items, strict=False)):
            if param["kind"] == "scalar":
                for index, symbol in enumerate(param["symbols"]):
                    scalars[symbol] = Slot(slot) if item is None else item[index]
                    slot += 1
                continue
            is_gradient = position >= len(self._inputs)
            if item is None:
                layout = Layout(param["dtype"], (0,) * len(param["shape"]), (0,) * len(param["shape"]), None)
            elif pytorch.is_tensor(arguments[position]):
                layout = self._view(position, arguments[position], None).layout
            else:
                layout = item
            subject = self._subject(param, is_gradient)
            argument = Argument(param, layout.normalised(), Slot(slot), subject, is_given=item is not None)
            if is_gradient:
                gradients[param["name"]] = argument
            else:
                inputs.append(argument)
            slot += 1
        return inputs, gradients, scalars


def _size_symbols(array: Entry) -> Iterable[str]:
    return (symbol for size in (*array["shape"], *array.get("strides", ())) for symbol in symbols_in(size))
