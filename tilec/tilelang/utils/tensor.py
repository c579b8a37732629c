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
    """Fail if more than this share of the elements are not close."""
    torch = importlib.import_module("torch")
    actual, expected = torch.as_tensor(tensor_a), torch.as_tensor(tensor_b)
    if actual.shape != expected.shape:
        raise AssertionError(f"{base_name} has shape {tuple(actual.shape)}, but {ref_name} has {tuple(expected.shape)}")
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
