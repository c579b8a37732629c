"""Making up torch tensors, and comparing them."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from tilec import ir
from tilec.runtime import get_device
from tilec.tilelang.language.values.parameters import Argument, TensorType
from tilec.tilelang.language.values.scalars import DataType, Symbol, for_user


class TensorSupplyType(Enum):
    Integer = 1
    Uniform = 2
    Normal = 3
    Randn = 4
    Zero = 5
    One = 6
    Auto = 7


@dataclass
class KernelParam:
    """What a supplier of inputs is told of a parameter. A scalar has no shape."""

    dtype: DataType
    shape: list[Any]
    name: str = field(default="", compare=False)

    @classmethod
    def of(cls, param: Argument | Symbol, sizes: Mapping[str, int] | None = None) -> KernelParam:
        """`sizes` has values for dynamic sizes."""
        extents, sizes = getattr(param, "extents", ()), sizes or {}
        values = {var: ir.const(sizes[var.name]) for var in ir.find(extents, ir.Var) if var.name in sizes}
        return cls(param.dtype, [for_user(extent) for extent in ir.substitute(extents, values)], param.name)

    from_buffer = from_var = of

    def tilelang_dtype(self) -> DataType:
        return DataType(self.dtype)

    def torch_dtype(self) -> Any:
        return self.tilelang_dtype().as_torch()

    def is_scalar(self) -> bool:
        return not self.shape

    def is_unsigned(self) -> bool:
        return self.tilelang_dtype().startswith("uint")

    def is_boolean(self) -> bool:
        return self.tilelang_dtype().startswith("bool")

    def is_float8(self) -> bool:
        return self.tilelang_dtype().startswith("float8")

    def is_float4(self) -> bool:
        return self.tilelang_dtype().startswith("float4")


def get_tensor_supply(supply_type: TensorSupplyType = TensorSupplyType.Integer) -> Callable[[KernelParam], Any]:
    """A function that makes up a torch tensor for a parameter."""

    def supply(param: KernelParam) -> Any:
        torch, dtype = importlib.import_module("torch"), param.tilelang_dtype()
        if not all(isinstance(extent, int) for extent in param.shape):
            raise ValueError(f"`{param.name}` has a dynamic shape, so the profiler needs `input_tensors`")
        stored, extents = dtype.with_lanes(1).stored, tuple(param.shape)
        _, shape, _ = TensorType(extents, dtype).as_array(extents, ())
        values = torch.empty(shape, device="cpu" if get_device().is_emulator else "cuda")
        if stored.bits < 8:  # two to a byte, where every pattern is a number
            both = {TensorSupplyType.Zero: 0, TensorSupplyType.One: 0x22 if stored.is_float else 0x11}.get(supply_type)
            return (values.random_(256) if both is None else values.fill_(both)).byte().view(param.torch_dtype())
        if supply_type in (TensorSupplyType.Zero, TensorSupplyType.One):
            values.fill_(supply_type is TensorSupplyType.One)
        elif supply_type is TensorSupplyType.Integer or not stored.is_float:
            values.random_(-2 if stored.kind in ("int", "float") else 0, 2 if stored is ir.boolean else 3)
        elif supply_type in (TensorSupplyType.Normal, TensorSupplyType.Randn):
            values.normal_(-1.0 if supply_type is TensorSupplyType.Normal else 0.0)
        else:
            values.uniform_(-1.0, 1.0)
        return values.to(param.torch_dtype())

    return supply


def is_float8_dtype(dtype: Any) -> bool:
    return "float8" in str(dtype)


def fp8_remove_negative_zeros_(tensor: Any) -> None:
    if is_float8_dtype(tensor.dtype):
        tensor.view(importlib.import_module("torch").uint8)[tensor.float() == 0] = 0


def torch_assert_close(
    tensor_a: Any,
    tensor_b: Any,
    rtol: float = 1e-2,
    atol: float = 1e-3,
    max_mismatched_ratio: float = 0.001,
    verbose: bool = False,
    equal_nan: bool = True,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    base_name: str = "the first tensor",
    ref_name: str = "the second",
) -> None:
    """Fail if more than this share of the elements are not close, or if the tensors differ in what is checked."""
    torch = importlib.import_module("torch")
    actual, expected = torch.as_tensor(tensor_a), torch.as_tensor(tensor_b)
    checks = {"shape": True, "dtype": check_dtype, "layout": check_layout, "stride": check_stride}
    checks["device"] = check_device and torch.is_tensor(tensor_a) and torch.is_tensor(tensor_b)
    for name in filter(checks.__getitem__, checks):
        ours, theirs = (_attribute(tensor, name) for tensor in (actual, expected))
        if ours != theirs:
            raise AssertionError(f"{base_name} has {name} {ours}, but {ref_name} has {theirs}")
    wide = torch.float32 if max(actual.element_size(), expected.element_size()) < 4 else torch.float64
    actual, expected = actual.to(wide), expected.to(actual.device).to(wide)
    wrong = ~torch.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan)
    count, allowed = int(wrong.sum()), int(actual.numel() * max_mismatched_ratio)
    if count > allowed:
        first = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{count} of {actual.numel()} elements are not close, and {allowed} may be: at {first}, "
            f"{base_name} has {actual[first].item()} and {ref_name} has {expected[first].item()}"
        )


def assert_values_close(ours: Any, theirs: Any, rtol: float, atol: float, ratio: float, **names: Any) -> None:
    """As `torch_assert_close`, for a reference that may be of another dtype, or on another device."""
    torch_assert_close(ours, theirs, rtol, atol, ratio, check_device=False, check_dtype=False, **names)


def _attribute(tensor: Any, name: str) -> Any:
    return tuple(tensor.shape) if name == "shape" else tensor.stride() if name == "stride" else getattr(tensor, name)
