"""Comparing torch tensors."""

from __future__ import annotations

import importlib
from typing import Any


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
