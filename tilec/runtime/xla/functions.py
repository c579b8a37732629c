"""A package's kernels as JAX functions. Only a package's `jax_ops` imports this, and so JAX.

A function takes its kernel's arguments, and changes none. Its *results* are the arrays that the kernel writes, outputs
or not, in the order of the parameters; their gradients are the *seeds*. Everything goes by its parameter's name.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from ..calls.scalars import scalar_reader
from ..dtypes import is_float, number_checker
from ..manifest.entries import Entry, directions_of, gradient_name, is_differentiable
from ..package import Package
from .targets import Named, Targets, varying_like


class Functions:
    def __init__(self, package: Package, module_name: str) -> None:
        self._targets, self._module_name = Targets(package, module_name), module_name

    def __getitem__(self, name: str) -> Callable[..., Any]:
        function = _Function(self._targets, self._targets.package.entries[name])

        def call(*arguments: Any, dim: Any = None) -> Any:
            return function(arguments, dim)

        call.__name__ = call.__qualname__ = name
        call.__module__ = f"{self._module_name}.jax_ops"
        return call


class _Function:
    def __init__(self, targets: Targets, entry: Entry) -> None:
        self._targets, self._entry, self._name = targets, entry, entry["name"]
        self._inputs = [param for param in entry["params"] if not param.get("output")]
        self._results = [param["name"] for param in entry["params"] if param.get("written") or param.get("output")]
        self._check_extent = number_checker("int64", f"{self._name}: each entry of dim=")
        self._compiled = jax.jit(self._named(self._differentiable), static_argnums=0)

    def __call__(self, arguments: Sequence[Any], dim: Any) -> Any:
        if len(arguments) != len(self._inputs):
            names = ", ".join(param["name"] for param in self._inputs)
            raise TypeError(f"{self._name} takes {len(self._inputs)} argument(s) ({names}), but got {len(arguments)}")
        if dim is not None:
            dim = list(map(self._check_extent, dim if isinstance(dim, Sequence) or jnp.ndim(dim) else [dim]))
        constants: dict[str, list[float]] = {}
        operands = {}
        for param, argument in zip(self._inputs, arguments, strict=True):
            name = param["name"]
            if param["kind"] == "array":
                if not hasattr(argument, "shape"):
                    raise TypeError(f"{self._subject(name)} must be an array, not {type(argument).__name__}")
                operands[name] = argument
            elif any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(argument)):
                operands[name] = self._traced_scalar(param, jnp.asarray(argument))
            else:
                scalar_reader(param, self._subject(name))(argument, set(), constants.setdefault(name, []))
        results = self._compiled(json.dumps([dim, constants]), operands)  # as text, -0.0 is not 0.0, and NaN is NaN
        return results[0] if len(results) == 1 else results or None

    def _subject(self, name: str) -> str:
        return f"{self._name}: argument `{name}`"

    def _named(self, method: Callable[..., Any]) -> Callable[..., Any]:
        """So that jaxprs and profiles show the kernel's name."""
        function: Any = functools.partial(method)
        function.__name__ = self._name
        return function  # type: ignore[no-any-return]

    def _traced_scalar(self, param: Entry, value: Any) -> Any:
        if value.shape != tuple(param["shape"]):
            raise ValueError(f"{self._subject(param['name'])} must have the shape {tuple(param['shape'])}")
        if is_float(value.dtype.name) and is_float(param["dtype"]):
            return value if value.dtype.itemsize >= 4 else value.astype("float32")
        if value.dtype.kind not in "biu":
            raise TypeError(f"{self._subject(param['name'])} must be a {param['dtype']}, not a {value.dtype}")
        return value

    def _differentiable(self, statics: str, operands: Named) -> tuple[Any, ...]:
        dim, constants = json.loads(statics)
        for param in self._entry["params"]:
            if param["kind"] == "array" and jax.dtypes.canonicalize_dtype(param["dtype"]).name != param["dtype"]:
                hint = 'jax.config.update("jax_enable_x64", True)'
                raise TypeError(f"{self._subject(param['name'])} has 64-bit elements, which JAX lacks\nhint: {hint}")

        def launch(operands: Named) -> tuple[Any, ...]:
            results = self._targets.call(self._name, dim, constants, operands)
            return tuple(results[name] for name in self._results)

        def forward(primals: Named) -> tuple[Any, Any]:
            values = {name: primal.value for name, primal in primals.items()}
            results = launch(values)
            wanted = {name: None for name, primal in primals.items() if primal.perturbed and _has_floats(primal.value)}
            return results, (values | dict(zip(self._results, results, strict=True)), wanted)

        def backward(kept: tuple[Named, Named], cotangents: Sequence[Any]) -> tuple[Named]:
            values, wanted = kept
            pairs = zip(self._results, cotangents, strict=True)
            seeds = {name: seed for name, seed in pairs if _has_floats(values[name]) and type(seed) is not SymbolicZero}
            gradients = self._gradients(dim, constants, values, seeds, [*wanted]) if seeds and wanted else {}
            return (
                {name: gradients[name].astype(values[name].dtype) if name in gradients else None for name in operands},
            )

        function = jax.custom_vjp(launch)
        function.defvjp(forward, backward, symbolic_zeros=True)
        # Outside the rule, so that JAX sums the gradient of an operand that the shards share.
        operands = {name: varying_like(operands.values(), operand) for name, operand in operands.items()}
        return function(operands)  # type: ignore[no-any-return]

    def _gradients(self, dim: Any, constants: Named, values: Named, seeds: Named, wanted: Sequence[str]) -> Named:
        """`values` are as the forward call left them. A written argument gets the gradient of its earlier value."""
        for param in self._inputs:
            if param["kind"] == "scalar" and param["name"] in wanted:
                raise TypeError(
                    f"{self._subject(param['name'])} requires a gradient, but a scalar parameter gets none"
                    "\nhint: make the parameter an array of one element, or pass it through jax.lax.stop_gradient"
                )
        if "backward" in self._entry:
            gradients = self._written(dim, constants, values, seeds, wanted)
        elif "backward" in directions_of(self._entry):
            gradients = self._derived(dim, constants, values, seeds, wanted)
        else:
            hint = 'build it with --backward, or name a kernel with tilec.export(..., backward="name")'
            raise RuntimeError(f"{self._name} was built without gradients\nhint: {hint}")
        return {name: gradients[name] for name in wanted}

    def _derived(self, dim: Any, constants: Named, values: Named, seeds: Named, wanted: Sequence[str]) -> Named:
        gradients = {
            name: seeds[name] if name in seeds else jnp.zeros_like(values[name])
            for param in filter(is_differentiable, self._entry["params"])
            # An array with no axes cannot be empty, so cannot be left out.
            if (name := param["name"]) in wanted or name in self._results or not param["shape"]
        }
        operands = {param["name"]: values[param["name"]] for param in self._inputs if param["name"] in values}
        return gradients | self._targets.call(self._name, dim, constants, operands, gradients)

    def _written(self, dim: Any, constants: Named, values: Named, seeds: Named, wanted: Sequence[str]) -> Named:
        """Each parameter of the backward kernel is named `x` for one of the forward kernel's, or `x_grad`."""
        entry = self._targets.package.entries[self._entry["backward"]]
        known = {*values, *constants}
        of = {gradient_name(name): name for name in values if gradient_name(name) not in known}
        operands, own_constants = {}, {}
        for param in entry["params"]:
            if (name := param["name"]) in constants:
                own_constants[name] = constants[name]
            elif name in values:
                operands[name] = values[name]
            elif not param.get("output"):
                operands[name] = (
                    seeds[of[name]] if of[name] in seeds else jnp.zeros_like(values[of[name]], param["dtype"])
                )
        if untaken := [name for name in seeds if gradient_name(name) not in operands]:
            raise RuntimeError(
                f"{self._name}: the result `{untaken[0]}` has a gradient, but {entry['name']} takes no "
                f"`{gradient_name(untaken[0])}`\nhint: pass that result through jax.lax.stop_gradient"
            )
        own_dim = None if entry["forms"][0]["dim"] is None else dim
        written = self._targets.call(entry["name"], own_dim, own_constants, operands)
        if missing := [name for name in wanted if gradient_name(name) not in written]:
            raise RuntimeError(
                f"{self._subject(missing[0])} requires a gradient, but {entry['name']} writes no "
                f"`{gradient_name(missing[0])}`"
            )
        return {of[name]: gradient for name, gradient in written.items()}


def _has_floats(array: Any) -> bool:
    return is_float(array.dtype.name)
