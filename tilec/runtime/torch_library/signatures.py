"""A kernel's parameters as torch.library wants them: a schema, and the outputs' shapes from the inputs'.

Y = linear(X: [rows, 512], W: [384, 512])     (Tensor X, Tensor W) -> Tensor
row_sum(x, out, dim=...)                      (Tensor x, Tensor(a1!) out, *, SymInt[] dim) -> ()
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable, Sequence
from typing import Any

from ..dtypes import is_float
from ..manifest.entries import Entry, gradient_name, is_differentiable, rank_of
from ..manifest.expressions import Scope, fold


def ascii_name(name: str) -> str:
    """The parsers of schemas and of C know no other letters."""
    return re.sub(r"[^\w]", "_", re.sub(r"[^\x00-\x7f]", lambda char: f"u{ord(char[0]):04x}", name))


class Signature:
    def __init__(self, kernel: Entry) -> None:
        self.name: str = kernel["name"]
        self.params: Sequence[Entry] = kernel["params"]
        self.inputs = [param for param in self.params if not param.get("output")]
        self.outputs = [param for param in self.params if param.get("output")]
        self.written = [position for position, param in enumerate(self.inputs) if param.get("written")]
        self.takes_dim = rank_of(kernel["variants"][0]) is not None
        self.has_matrices = any(param["kind"] == "scalar" and len(param["shape"]) > 1 for param in self.inputs)

    def forward_schema(self) -> str:
        arguments = [
            (param["name"], f"Tensor(a{position}!)" if param.get("written") else _torch_type(param))
            for position, param in enumerate(self.inputs)
        ]
        results = ", ".join(["Tensor"] * len(self.outputs))
        return f"({self._declared(arguments)}) -> {results if len(self.outputs) == 1 else f'({results})'}"

    def backward_schema(self) -> str:
        """The forward call's arguments, and then the gradient of each array of floats, to be updated in place."""
        arguments = [(param["name"], _torch_type(param)) for param in self.inputs]
        for position, param in enumerate(filter(is_differentiable, self.params)):
            arguments.append((gradient_name(param["name"]), f"Tensor(a{position}!)?"))
        return f"({self._declared(arguments)}) -> ()"

    def _declared(self, arguments: Iterable[tuple[str, str]]) -> str:
        taken, declarations = {"dim", "self"}, []
        for name, torch_type in arguments:
            name = ascii_name(name).lstrip("_0123456789") or "argument"
            while name in taken or keyword.iskeyword(name):
                name += "_"
            taken.add(name)
            declarations.append(f"{torch_type} {name}")
        return ", ".join(declarations + ["*", "SymInt[] dim"] * self.takes_dim)

    def with_rows(self, arguments: Sequence[Any]) -> list[Any]:
        """A schema has no nested lists, so a matrix arrives as its rows joined. The loader wants them apart."""
        return [
            _split(argument, param["shape"]) if param["kind"] == "scalar" else argument
            for param, argument in zip(self.inputs, arguments, strict=True)
        ]

    def output_shapes(self, arguments: Sequence[Any]) -> list[list[Any]]:
        """Sizes may be torch's symbolic integers. The launch checks that the arguments agree with each other."""
        scope = Scope(sm_count=0)
        for param, argument in zip(self.inputs, arguments, strict=True):
            if param["kind"] == "scalar":
                scope.symbols |= zip(param["symbols"], argument if param["shape"] else [argument], strict=False)
                continue
            if argument.dim() != len(param["shape"]):
                subject = f"{self.name}: argument `{param['name']}`"
                raise ValueError(f"{subject} has {argument.dim()} dimension(s), but must have {len(param['shape'])}")
            sizes = zip((*param["shape"], *param["strides"]), (*argument.shape, *argument.stride()), strict=True)
            for expression, size in sizes:
                if isinstance(expression, str):
                    scope.symbols.setdefault(expression, size)
        return [[fold(extent, scope) for extent in param["shape"]] for param in self.outputs]


def _torch_type(param: Entry) -> str:
    if param["kind"] == "array":
        return "Tensor"
    number = "bool" if param["dtype"] == "bool" else "float" if is_float(param["dtype"]) else "SymInt"
    return f"{number}[]" if param["shape"] else number


def _split(components: Any, shape: Sequence[int]) -> Any:
    for extent in reversed(shape[1:]):
        components = [components[start : start + extent] for start in range(0, len(components), extent)]
    return components
