"""Questions about the GPU's generation, as `contrib.nvcc`, `backend.target` and `cuda.target` ask them.

Each takes a target or a compute version such as "9.0". Without one it is about the entered target, or else the device.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tilec.targets.architectures import with_all_features
from tilec.tilelang.tvm.target import Target


def determine_target(target: Any = "auto", return_object: bool = False) -> Any:
    """The target that "auto" stands for. Any other stays as it is, unless the object is asked for."""
    if target == "auto":
        return Target.current() or Target("cuda")
    return Target(target) if return_object else target


auto_detect_target = determine_target


def _capability(target: Any = None) -> tuple[int, int]:
    if isinstance(target, tuple):
        return target[0], target[1]
    if isinstance(target, str) and target[:1].isdigit():
        return parse_compute_version(target)
    digits = re.match(r"sm_(\d+)(\d)", determine_target(target or "auto", return_object=True).arch)
    return (int(digits[1]), int(digits[2])) if digits else (0, 0)


def parse_compute_version(compute_version: str) -> tuple[int, int]:
    if not (parts := re.match(r"(\d+)\.(\d+)", compute_version)):
        raise ValueError(f"a compute version is written as '9.0', not {compute_version!r}")
    return int(parts[1]), int(parts[2])


def get_target_compute_version(target: Any = None) -> str:
    return "{}.{}".format(*_capability(target))


def get_target_arch(compute_version: Any) -> str:
    return with_all_features("sm_{}{}".format(*_capability(compute_version))).removeprefix("sm_")


def get_target_arch_and_code(target: Any = None) -> tuple[str, None]:
    return get_target_arch(target), None


def get_cuda_version(cuda_path: str | None = None) -> tuple[int, int]:
    """That of the NVRTC which compiles the kernels."""
    from tilec.toolchain import nvrtc

    return nvrtc.version()


get_nvcc_version = get_cuda_version


def _from(first: tuple[int, int], until: tuple[int, int] = (1000, 0)) -> Callable[..., bool]:
    def is_within(compute_version: Any = None, target: Any = None, is_m16n8: bool = False) -> bool:
        return (max(first, (10, 0)) if is_m16n8 else first) <= _capability(compute_version or target) < until

    return is_within


target_is_cuda = check_cuda_availability = have_cudagraph = _from((1, 0))
have_fp16, have_int8, have_tensorcore, have_fp8 = _from((5, 3)), _from((6, 1)), _from((7, 0)), _from((8, 9))
target_has_ldmatrix = _from((7, 5))
have_bf16 = target_has_async_copy = _from((8, 0))
have_tma = have_pdl = have_mbarrier = target_has_stmatrix = target_has_bulk_copy = _from((9, 0))
target_is_volta, target_is_turing = _from((7, 0), (7, 5)), _from((7, 5), (8, 0))
target_is_ampere, target_is_sm120 = _from((8, 0), (9, 0)), _from((12, 0), (13, 0))
is_hopper = target_is_hopper = _from((9, 0), (10, 0))
