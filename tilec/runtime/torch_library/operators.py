"""A package's kernels as torch.library operators. Only `torch_ops` and `tracing` import this, and so torch.

An operator is called as its kernel is. torch's dispatcher takes the call through these layers, outermost first:

    autocast   casts the floats that the kernel only reads to the types that it was built for
    autograd   records the call, if an argument needs a gradient
    fake       gives the outputs' shapes, while torch.compile traces
    launch     the loader

A call that none of the first three concerns goes straight to the last: see `bypass`.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad

from .. import pytorch
from ..calls.kernel import Kernel
from ..device import place_name
from ..dtypes import is_float, torch_name
from ..manifest.entries import Entry, directions_of, is_differentiable
from ..package import Package
from ..selection import device_for_package
from .adjoints import Adjoint, DerivedAdjoint, MissingAdjoint, WrittenAdjoint
from .aliasing import refuse_overlap, shares_storage
from .bypass import with_bypass
from .signatures import Signature, ascii_name

_AUTOCAST_KEYS = {"cuda": "AutocastCUDA", "cpu": "AutocastCPU"}
_CASTABLE = (torch.float16, torch.bfloat16, torch.float32)  # autocast leaves float64 alone
_below_autograd = torch._C._AutoDispatchBelowAutograd


class Registry:
    """Its operators are in `torch.ops.<namespace>` for as long as it lives."""

    def __init__(self, namespace: str) -> None:
        pytorch.check_version()
        self._namespace, self._library = namespace, torch.library.Library(namespace, "FRAGMENT")

    def define(self, name: str, schema: str, launch: Callable[..., Any], fake: Callable[..., Any]) -> Any:
        namespace, name = getattr(torch.ops, self._namespace), ascii_name(name)
        while name in vars(namespace):  # an earlier operator, or an attribute such as `name`
            name += "_"
        self._library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
        self._library.impl(name, launch, "CompositeExplicitAutograd")
        torch.library.register_fake(f"{self._namespace}::{name}", fake, lib=self._library)
        return getattr(namespace, name).default

    def add(self, name: str, signature: Signature, kernel: Kernel) -> _Operator:
        operator = _Operator(signature, kernel)
        operator.overload = self.define(name, signature.forward_schema(), operator.launch, operator.fake)
        self._library.impl(operator.overload, operator.with_autograd, "Autograd")
        for device_type, key in _AUTOCAST_KEYS.items():
            self._library.impl(operator.overload, operator.with_autocast(device_type), key)
        for target in (operator.overload, operator.overload.overloadpacket):
            if operator.float_scalars:  # the dispatcher turns a tensor into a number before any of our layers sees it
                target._op = operator.with_scalars_checked(target._op)
            target._op = with_bypass(signature, kernel, target._op)
        return operator


class Operators:
    """A package's, under its module's name."""

    def __init__(self, package: Package, module_name: str) -> None:
        self._registry = Registry(ascii_name(module_name))
        entries = [entry for entry in package.entries.values() if "forward" in directions_of(entry)]
        self._operators = {
            entry["name"]: self._registry.add(entry["name"], Signature(entry), package.kernel(entry["name"]))
            for entry in entries
        }
        for entry in entries:
            self._operators[entry["name"]].adjoint = self._adjoint(entry)
        _tell_builds_apart(entries)

    def __getitem__(self, name: str) -> Any:
        return self._operators[name].overload

    def _adjoint(self, entry: Entry) -> Adjoint:
        operator = self._operators[entry["name"]]
        if "backward" in entry:
            written = self._operators[entry["backward"]]
            return WrittenAdjoint(operator.signature, written.signature, written.overload)
        if "backward" not in directions_of(entry):
            return MissingAdjoint(operator.signature)
        name, schema = f"_{entry['name']}_derived_backward", operator.signature.backward_schema()
        overload = self._registry.define(name, schema, operator.launch_backward, lambda *arguments, dim=None: None)
        return DerivedAdjoint(operator.signature, overload)


class _Operator:
    overload: Any
    adjoint: Adjoint

    def __init__(self, signature: Signature, kernel: Kernel) -> None:
        self.signature, self._kernel = signature, kernel
        self._floats = [position for position, param in enumerate(signature.inputs) if is_differentiable(param)]
        self.float_scalars = [
            (position, param["name"])
            for position, param in enumerate(signature.inputs)
            if param["kind"] == "scalar" and is_float(param["dtype"])
        ]

    def launch(self, *arguments: Any, dim: Sequence[int] | None = None) -> Any:
        signature = self.signature
        return self._kernel.launch(signature.with_rows(arguments) if signature.has_matrices else arguments, dim)

    def launch_backward(self, *arguments: Any, dim: Sequence[int] | None = None) -> None:
        count = len(self.signature.inputs)
        names = [param["name"] for param in self.signature.params if is_differentiable(param)]
        gradients = dict(zip(names, arguments[count:], strict=True))
        self._kernel.backward(*self.signature.with_rows(arguments[:count]), grads=gradients, dim=dim)

    def fake(self, *arguments: Any, dim: Sequence[int] | None = None) -> Any:
        tensors = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
        device = tensors[0].device if tensors else place_name(device_for_package(None).place)
        shapes = zip(self.signature.outputs, self.signature.output_shapes(arguments), strict=True)
        return _result([torch.empty(shape, dtype=_dtype(param), device=device) for param, shape in shapes])

    def with_scalars_checked(self, dispatch: Callable[..., Any]) -> Callable[..., Any]:
        keys = [argument.name for argument in self.overload._schema.arguments]

        @functools.wraps(dispatch)
        def call(*arguments: Any, **keywords: Any) -> Any:
            for position, name in self.float_scalars:
                value = arguments[position] if position < len(arguments) else keywords.get(keys[position])
                if type(value) is not float and _needs_gradient(value):
                    raise TypeError(
                        f"{self.signature.name}: argument `{name}` requires a gradient, but a scalar parameter gets "
                        "none\nhint: make the parameter an array of one element, or pass the tensor's detach()"
                    )
            return dispatch(*arguments, **keywords)

        return call

    def with_autocast(self, device_type: str) -> Callable[..., Any]:
        inputs = self.signature.inputs
        wanted = {position: _dtype(inputs[position]) for position in self._floats if not inputs[position]["written"]}

        def call(*arguments: Any, **keywords: Any) -> Any:
            cast = list(arguments)
            for position, dtype in wanted.items():
                if dtype in _CASTABLE and cast[position].dtype in _CASTABLE:
                    cast[position] = cast[position].to(dtype)
            with torch.autocast(device_type, enabled=False):
                return self.overload(*cast, **keywords)

        return call

    def with_autograd(self, *arguments: Any, **keywords: Any) -> Any:
        written = self.signature.written
        needs_gradient = torch.is_grad_enabled() and any(arguments[position].requires_grad for position in self._floats)
        if not needs_gradient and forward_ad._current_level < 0:  # tangents go the long way, to be refused
            for position in written:
                if type(tensor := arguments[position]) is not torch.Tensor:  # the launch will not see this one
                    torch.autograd.graph.increment_version(tensor)
                    if isinstance(tensor, FunctionalTensor):
                        refuse_overlap(self.signature, arguments, position, "while torch traces the call")
            with _below_autograd():
                return self.overload(*arguments, **keywords)
        for position in written:
            refuse_overlap(self.signature, arguments, position, "while autograd records the call")
        # What the backward pass reads must not have its version bumped by the copy into a neighbouring view.
        apart = [
            value.clone() if at not in written and any(shares_storage(value, arguments[w]) for w in written) else value
            for at, value in enumerate(arguments)
        ]
        results = _Recorded.apply(self, keywords, *apart)
        for position, new_value in zip(written, results, strict=False):
            arguments[position].copy_(new_value)
        return _result(results[len(written) :])


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    """A call that changes nothing. It returns new values for the written arguments, and then the outputs."""

    @staticmethod
    def forward(context: Any, operator: _Operator, keywords: dict[str, Any], *given: Any) -> tuple[Any, ...]:
        signature, adjoint = operator.signature, operator.adjoint
        arguments = [value.clone() if position in signature.written else value for position, value in enumerate(given)]
        with _below_autograd():
            returned = operator.overload(*arguments, **keywords)
        outputs = [returned] if len(signature.outputs) == 1 else returned or []
        names = [param["name"] for param in (*signature.inputs, *signature.outputs)]
        values = dict(zip(names, (*arguments, *outputs), strict=True))

        context.operator, context.keywords = operator, keywords
        context.tensor_names = [name for name in adjoint.reads if isinstance(values[name], torch.Tensor)]
        context.numbers = {name: values[name] for name in adjoint.reads if name not in context.tensor_names}
        context.shapes = {name: value.shape for name, value in values.items() if isinstance(value, torch.Tensor)}
        context.save_for_backward(*(values[name] for name in context.tensor_names))
        context.mark_non_differentiable(*(values[name] for name in adjoint.results if name not in adjoint.seeds))
        return tuple(values[name] for name in adjoint.results)

    @staticmethod
    def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
        signature, adjoint = context.operator.signature, context.operator.adjoint
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"the gradient of {signature.name} has no gradient of its own, as create_graph=True asks"
            )
        names = [param["name"] for param in signature.inputs]
        gradients = adjoint.gradients(
            values=context.numbers | dict(zip(context.tensor_names, context.saved_tensors, strict=True)),
            seeds={name: seed for name, seed in zip(adjoint.results, seeds, strict=True) if name in adjoint.seeds},
            wanted=[name for name, needed in zip(names, context.needs_input_grad[2:], strict=True) if needed],
            shapes=context.shapes,
            keywords=context.keywords,
        )
        return None, None, *map(gradients.get, names)


def _needs_gradient(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_needs_gradient, value))
    if not isinstance(value, torch.Tensor):
        return False
    has_tangent = forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None
    return has_tangent or bool(value.requires_grad and torch.is_grad_enabled())


def _dtype(param: Entry) -> Any:
    return getattr(torch, torch_name(param))


def _result(outputs: Sequence[Any]) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs) or None


def _tell_builds_apart(entries: Sequence[Entry]) -> None:
    """torch.compile's caches on disk know an operator only by name, but hold its shapes and its backward calls."""
    interface = [[entry["name"], entry["params"], entry.get("backward"), directions_of(entry)] for entry in entries]
    with contextlib.suppress(ImportError, AttributeError):  # the tag came with torch 2.7
        config: Any = importlib.import_module("torch.compiler.config")
        config.cache_key_tag += hashlib.sha256(json.dumps(interface).encode()).hexdigest()[:16]
