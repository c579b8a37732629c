"""How an operator's gradients are found: by the derived backward pass, by a kernel written for it, or not at all.

Tensors go by the names of the forward kernel's parameters. Its *results* are the arguments that it writes, and then
its outputs; their gradients are the *seeds*.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..manifest.entries import gradient_name, is_differentiable
from .signatures import Signature

Named = Mapping[str, Any]


class Adjoint(ABC):
    def __init__(self, forward: Signature) -> None:
        self.forward = forward
        results = [*(forward.inputs[position] for position in forward.written), *forward.outputs]
        self.results = [param["name"] for param in results]
        self.seeds = [param["name"] for param in results if is_differentiable(param)]
        self.reads: list[str] = []  # what must be kept from the forward call, as that call left it

    @abstractmethod
    def gradients(self, values: Named, seeds: Named, wanted: Sequence[str], shapes: Named, keywords: Named) -> Named:
        """The gradient of each wanted argument; for a written one, of the value that it had before the call."""


class MissingAdjoint(Adjoint):
    def gradients(self, values: Named, seeds: Named, wanted: Sequence[str], shapes: Named, keywords: Named) -> Named:
        hint = 'build it with --backward, or name a kernel with tilec.export(..., backward="name")'
        raise RuntimeError(f"{self.forward.name} was built without gradients\nhint: {hint}")


class DerivedAdjoint(Adjoint):
    def __init__(self, forward: Signature, overload: Any) -> None:
        super().__init__(forward)
        self._overload = overload
        self.reads = [param["name"] for param in forward.inputs]

    def gradients(self, values: Named, seeds: Named, wanted: Sequence[str], shapes: Named, keywords: Named) -> Named:
        gradients = {}
        for param in filter(is_differentiable, self.forward.params):
            name = param["name"]
            if name in seeds:
                gradients[name] = _dense_copy(seeds[name])  # the backward pass uses it up
            elif name in wanted or not param["shape"]:  # an array with no axes cannot be empty, so cannot be left out
                gradients[name] = values[name].new_zeros(shapes[name])
            else:
                gradients[name] = None
        self._overload(*(values[name] for name in self.reads), *gradients.values(), **keywords)
        return {name: gradients[name] for name in wanted}


class WrittenAdjoint(Adjoint):
    """Each parameter of the backward kernel is named `x` for one of the forward kernel's, or `x_grad`."""

    def __init__(self, forward: Signature, backward: Signature, overload: Any) -> None:
        super().__init__(forward)
        self._backward, self._overload = backward, overload
        names = [param["name"] for param in forward.params]
        self._gradient_of = {gradient_name(name): name for name in names if gradient_name(name) not in names}
        self.reads = [param["name"] for param in backward.inputs if param["name"] in names]
        taken = [self._gradient_of.get(param["name"]) for param in backward.inputs]
        self.seeds = [name for name in self.seeds if name in taken]

    def gradients(self, values: Named, seeds: Named, wanted: Sequence[str], shapes: Named, keywords: Named) -> Named:
        backward, arguments, gradients = self._backward, [], {}
        device = next(iter(seeds.values())).device
        for param in backward.inputs:
            name = self._gradient_of.get(param["name"])
            if name is None:
                arguments.append(values[param["name"]])
                continue
            if name not in seeds:
                arguments.append(torch.zeros(shapes[name], dtype=getattr(torch, param["dtype"]), device=device))
            else:
                arguments.append(_dense_copy(seeds[name]) if param["written"] else seeds[name].contiguous())
            if param["written"]:
                gradients[name] = arguments[-1]

        returned = self._overload(*arguments, **(keywords if backward.takes_dim else {}))
        outputs = [returned] if len(backward.outputs) == 1 else returned or []
        gradients |= zip((self._gradient_of[param["name"]] for param in backward.outputs), outputs, strict=True)
        for name in wanted:
            if name not in gradients:
                raise RuntimeError(
                    f"{self.forward.name}: argument `{name}` requires a gradient, "
                    f"but {backward.name} writes no `{gradient_name(name)}`"
                )
        return {name: gradients[name] for name in wanted}


def _dense_copy(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)
