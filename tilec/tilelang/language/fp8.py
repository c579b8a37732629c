"""The 8-bit floats of the target."""

from typing import Any

from tilec.tilelang.language.values.scalars import DataType


def determine_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> DataType:
    if fp8_format not in ("e4m3", "e5m2"):
        raise ValueError(f"the format must be 'e4m3' or 'e5m2', not {fp8_format!r}")
    return DataType("float8_e4m3fn" if fp8_format == "e4m3" else "float8_e5m2")


def determine_torch_fp8_type(fp8_format: str = "e4m3", device: Any = None) -> Any:
    return determine_fp8_type(fp8_format).as_torch()
