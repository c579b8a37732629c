"""`pass_configs`. A few keys mean something to tilec. The rest tune passes that it doesn't have, and are accepted."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any

from tilec import ir
from tilec.frontend import suggest
from tilec.frontend.fusing import without_fusing
from tilec.tilelang.linking import preprocessor_configs

NO_FUSING = "tilec.no_fusing"  # what `--fmad=false` sets
PRECISE = "tl.disable_fast_math"
_ANNOTATIONS = {
    "tl.enable_fast_math": ("fast_math", True),
    "tl.disable_tma_lower": ("tma", False),
    "tl.disable_wgmma": ("wgmma", False),
}

_SWITCHES = """
    TL_DISABLE_TMA_LOWER TL_DISABLE_WARP_SPECIALIZED TL_DISABLE_WGMMA TL_ENABLE_FAST_MATH TL_DISABLE_FAST_MATH
    TL_DISABLE_THREAD_STORAGE_SYNC TL_CONFIG_INDEX_BITWIDTH TL_DISABLE_VECTORIZE_256 TL_ENABLE_ASYNC_COPY
    TL_ENABLE_VECTORIZE_PLANNER_VERBOSE TL_REDUCER_FORCE_BASELINE TL_DISABLE_BUFFER_INIT_CHECK TL_SIMPLIFY
    TL_SIMPLIFY_ENABLE_LET_INLINE TL_DISABLE_SAFE_MEMORY_ACCESS TL_DEVICE_COMPILE_FLAGS
"""


class _Key(StrEnum):
    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[str]) -> str:
        return name.lower().replace("_", ".", 1)


class _OpenEnum(type(StrEnum)):  # type: ignore[misc]
    """TileLang adds switches with each release. An unknown one is accepted, unless it looks like a slip of the pen."""

    def __getattr__(cls, name: str) -> str:
        if name.startswith(("TL_", "TIR_", "CUDA_", "ARITH_")) and not suggest(name, _MEANINGFUL, cutoff=0.9):
            return name.lower().replace("_", ".", 1)
        raise AttributeError(f"there is no pass config `{name}`", name=name, obj=cls)


class _OpenKey(_Key, metaclass=_OpenEnum):
    pass


_MEANINGFUL = (
    "TL_ENABLE_FAST_MATH", "TL_DISABLE_FAST_MATH", "TL_DISABLE_TMA_LOWER", "TL_DISABLE_WGMMA",
    "TL_DEVICE_COMPILE_FLAGS",
)  # fmt: skip
PassConfigKey: Any = _OpenKey("PassConfigKey", _SWITCHES.split())  # type: ignore[call-arg]


def configs_from_flags(flags: Any) -> dict[str, bool]:
    """What flags for the CUDA compiler ask for. Of those that change results, only flushing can't be had."""
    text = flags if isinstance(flags, str) else " ".join(flags or ())
    if re.search(r"-ftz[= ]true", text):
        warnings.warn("the flag `--ftz=true` has no effect: tilec keeps subnormal numbers", stacklevel=1)
    patterns = {
        "tl.enable_fast_math": "use_fast_math",
        NO_FUSING: "-fmad[= ]false",
        PRECISE: "-prec-(div|sqrt)[= ]true|-ftz[= ]false",
    }
    return {key: True for key, pattern in patterns.items() if re.search(pattern, text)} | preprocessor_configs(flags)


def configured(kernel: ir.Kernel, pass_configs: Mapping[str, Any]) -> ir.Kernel:
    configs = {**configs_from_flags(pass_configs.get("tl.device_compile_flags")), **pass_configs}
    if configs.get(PRECISE):
        configs["tl.enable_fast_math"] = False
    asked = {name: value for key, (name, value) in _ANNOTATIONS.items() if configs.get(key)}
    body = without_fusing(kernel.body) if configs.get(NO_FUSING) else kernel.body
    return kernel.replace(body=body, annotations={**kernel.annotations, **asked})


def simplify_prim_func(func: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator for a factory of programs. tilec simplifies every program."""
    return func
