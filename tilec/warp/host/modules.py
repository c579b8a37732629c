"""Modules: groups of kernels that share options. Each kernel is still compiled by itself, when launched."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

from tilec.build.exports import Exportable
from tilec.diagnostics import CompileError, UnsupportedError
from tilec.warp import config
from tilec.warp.host.devices import get_device

DEFAULT_BLOCK_DIM = 256
IDLE_OPTIONS = ("deterministic_max_records", "lineinfo", "optimization_level", "cuda_output")  # libraries read them


class Member(Exportable, Protocol):
    """What a module knows of a kernel."""

    def option(self, name: str) -> Any: ...

    def instances(self) -> Sequence[Member]: ...

    def declared_bytes(self, block_dim: int) -> int: ...

    def digest(self, block_dim: int) -> str: ...


@dataclass(frozen=True)
class KernelHooks:
    """The shared memory that a kernel's source asks for, in bytes, counted as Warp counts it. A launch may need less.

    A function's own bytes are its shared tiles, each rounded up to 16. A tile that is indexed, viewed, multiplied,
    sorted or factored is shared, and an unrolled loop counts once for each iteration. The forward figure is the
    kernel's own bytes, plus the largest such total among the functions that it calls. The backward one is twice that,
    or 0 with `enable_backward=False`.
    """

    forward_smem_bytes: int
    backward_smem_bytes: int


@dataclass(frozen=True)
class LoadedModule:
    block_dim: int

    def get_kernel_hooks(self, kernel: Member) -> KernelHooks:
        forward = kernel.declared_bytes(self.block_dim)
        return KernelHooks(forward, 2 * forward if kernel.option("enable_backward") else 0)


class Module:
    def __init__(self, name: str) -> None:
        self.name = name
        self.kernels: dict[str, Member] = {}
        self.options: dict[str, Any] = {
            "enable_backward": config.enable_backward,
            "max_unroll": config.max_unroll,
            "block_dim": DEFAULT_BLOCK_DIM,
            "mode": config.mode,
            "fast_math": False,
            "fuse_fp": True,
            "deterministic": config.deterministic,
            **{name: getattr(config, name) for name in IDLE_OPTIONS},
        }

    def load(self, device: Any = None, block_dim: int | None = None) -> LoadedModule:
        """Check each kernel whose types are known. One that tilec does not support fails only if it is launched."""
        get_device(device)
        block_dim = block_dim or self.options["block_dim"]
        for kernel in self.kernels.values():
            for instance in kernel.instances():
                with suppress(UnsupportedError):
                    instance.declared_bytes(block_dim)
        return LoadedModule(block_dim)

    def hash_module(self) -> bytes:
        """A digest of what its kernels mean. One that does not compile counts by its name alone."""
        digest = hashlib.sha256()
        for key, kernel in sorted(self.kernels.items()):
            digest.update(key.encode())
            for instance in kernel.instances():
                with suppress(CompileError):
                    digest.update(instance.digest(self.options["block_dim"]).encode())
        return digest.digest()

    def mark_modified(self) -> None:
        """Does nothing: a kernel is compiled again whenever its options have changed."""

    unload = mark_modified


MODULES: dict[str, Module] = {}


def get_module(name: str) -> Module:
    """The module of this name, made on first use. A kernel's is by default that of the Python module it stands in."""
    if name not in MODULES:
        MODULES[name] = Module(name)
    return MODULES[name]


def as_module(module: Any) -> Module:
    """A module from itself, its name, or a Python module. None means the file that called our caller."""
    if isinstance(module, Module):
        return module
    if module is None:
        module = sys._getframe(2).f_globals["__name__"]
    if not isinstance(module, str | ModuleType):
        raise TypeError(f"expected a module or its name, but got {type(module).__name__}")
    return get_module(module if isinstance(module, str) else module.__name__)


def set_module_options(options: dict[str, Any], module: Any = None) -> None:
    """Set a module's options. `enable_backward`, `max_unroll`, `block_dim`, `mode`, `fast_math` and `fuse_fp` count."""
    as_module(module).options.update(options)


def get_module_options(module: Any = None) -> dict[str, Any]:
    """A module's options; by default those of the calling file."""
    return as_module(module).options


def force_load(
    device: Any = None,
    modules: Sequence[Module] | None = None,
    block_dim: int | None = None,
    max_workers: int | None = None,
) -> None:
    """Check the kernels of these modules. Given none it does nothing, as a capture can compile what it needs."""
    for module in modules or ():
        module.load(device, block_dim)


def load_module(
    module: Any = None,
    device: Any = None,
    recursive: bool = False,
    block_dim: int | None = None,
    max_workers: int | None = None,
) -> None:
    """Check the kernels of a module without launching them, and with `recursive` those of its submodules."""
    root = as_module(module)
    below = [other for name, other in MODULES.items() if recursive and name.startswith(f"{root.name}.")]
    for each in (root, *below):
        each.load(device, block_dim)
