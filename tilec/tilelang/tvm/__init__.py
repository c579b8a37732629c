"""The part of TVM that kernels use, over tilec's own values. `compat.install()` makes it `tvm`."""

# ruff: noqa: F401

from enum import IntEnum

import tilec.tilelang.tvm.target as target
from tilec.tilelang.language.values.scalars import DataType

__version__ = "0.25.dev0"  # the one in TileLang

DataTypeCode = IntEnum(  # DLPack's
    "DataTypeCode",
    {
        "INT": 0, "UINT": 1, "FLOAT": 2, "HANDLE": 3, "BFLOAT": 4, "BOOL": 6, "Float8E3M4": 7, "Float8E4M3": 8,
        "Float8E4M3B11FNUZ": 9, "Float8E4M3FN": 10, "Float8E4M3FNUZ": 11, "Float8E5M2": 12, "Float8E5M2FNUZ": 13,
        "Float8E8M0FNU": 14, "Float6E2M3FN": 15, "Float6E3M2FN": 16, "Float4E2M1FN": 17,
    },
)  # fmt: skip
