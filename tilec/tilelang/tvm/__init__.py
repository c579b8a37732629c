"""The part of TVM that kernels use, over tilec's own values. `compat.install()` makes it `tvm`."""

# ruff: noqa: F401

import tilec.tilelang.tvm.target as target
from tilec.tilelang.language.values.dtypes import DataTypeCode
from tilec.tilelang.language.values.scalars import DataType
from tilec.tilelang.tvm.functions import get_global_func, register_global_func

__version__ = "0.25.dev0"  # the one in TileLang
