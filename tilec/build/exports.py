"""How `tilec build` and `tilec show` find a module's kernels without knowing either dialect.

A kernel is any object whose class has the method

    def __tilec_programs__(self, options: ExportOptions) -> Iterable[Program]

It gives a forward program for each launch form that it might have, and under `options.backward` the backward one too.
A form that proves invalid, by a DivergenceError while it is planned, is dropped. A kernel whose types or constants are
still open raises GenericKernel.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, get_args

from tilec.diagnostics import CompileError, Location

if TYPE_CHECKING:
    from tilec.ir import Program

Mode = Literal["auto", "ordered", "written"]
DEFAULT_BLOCK_DIM = 256
MAX_BLOCK_DIM = 1024


@dataclass(frozen=True)
class ExportOptions:
    """The command's flags, overridden by what `tilec.export` fixed for one kernel."""

    block_dim: int = DEFAULT_BLOCK_DIM
    backward: bool = False
    launch: Literal["tiled", "flat"] | None = None  # None leaves it to the kernel
    rank: int | None = None  # the length of `dim=`; None stands for every length that is valid
    types: Mapping[str, Any] | Sequence[Any] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)


class Exportable(Protocol):
    def __tilec_programs__(self, options: ExportOptions) -> Iterable[Program]: ...


class GenericKernel(Exception):
    """`reason` says what is open, and `example` is a line of Python that would export an instance."""

    def __init__(self, reason: str, example: str) -> None:
        super().__init__(reason, example)
        self.reason, self.example = reason, example


class Example(NamedTuple):
    """A typical call: a shape, a NumPy array or a number for each name."""

    arguments: Mapping[str, Any]
    dim: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Export:
    kernel: Exportable
    fixed: Mapping[str, Any]
    location: Location  # of the call that made it
    tiling: Mode | None = None
    example: Example | None = None

    def __tilec_programs__(self, options: ExportOptions) -> Iterable[Program]:
        fixed = {**self.fixed, "backward": False} if written_backward(self) else self.fixed
        try:
            return list(self.kernel.__tilec_programs__(replace(options, **fixed)))
        except GenericKernel as generic:
            message = f"this export leaves the kernel generic: {generic.reason}"
            raise CompileError(message, self.location, hint=f"for example, {generic.example}") from None


def export(
    kernel: Any,
    *,
    types: Mapping[str, Any] | Sequence[Any] | None = None,
    constants: Mapping[str, Any] | None = None,
    block_dim: int | None = None,
    launch: Literal["tiled", "flat"] | None = None,
    rank: int | None = None,
    backward: bool | str | None = None,
    tiling: Mode | None = None,
    example: Mapping[str, Any] | None = None,
    dim: int | Sequence[int] | None = None,
) -> Export:
    """Fix how one kernel is built. Bind the result to the module-level name that the package should give it.

        scale_half = tilec.export(scale, types={"x": wp.array2d(dtype=wp.float16)}, block_dim=128)
        gemm = tilec.export(matmul, constants={"M": 4096, "N": 4096, "K": 4096})

    `types` gives open parameter types, and `constants` the arguments that are fixed at compile time. For a Warp kernel,
    `launch` is "flat" for `wp.launch` or "tiled" for `wp.launch_tiled`, and `rank` fixes the length of `dim=`.
    `block_dim`, `backward` and `tiling` take the place of the flags of those names. `backward` may also be the name of
    another kernel of the module, which torch's autograd then calls in place of a derived backward pass.

    `example` and `dim` describe a typical call, which the build tiles for and `tilec tune` times. Any size still works.
    `example` has a shape, a NumPy array or a number for each parameter that needs one; `dim` also fixes `rank`.
    """
    if not is_kernel(kernel):
        raise TypeError(f"tilec.export needs a kernel, not {type(kernel).__name__}")
    if launch not in (None, "tiled", "flat"):
        raise ValueError(f"launch must be 'tiled' or 'flat', not {launch!r}")
    if block_dim is not None and not (type(block_dim) is int and 1 <= block_dim <= MAX_BLOCK_DIM):
        raise ValueError(f"block_dim must be an integer from 1 to {MAX_BLOCK_DIM}, not {block_dim!r}")
    if rank is not None and not (type(rank) is int and rank >= 1):
        raise ValueError(f"rank must be a positive integer, not {rank!r}")
    if not isinstance(backward, bool | str | None) or backward == "":
        raise TypeError(f"backward must be True, False or the name of a kernel, not {backward!r}")
    if tiling not in (None, *get_args(Mode)):
        raise ValueError(f"tiling must be 'auto', 'ordered' or 'written', not {tiling!r}")
    if call := _example(example, dim):
        if call.dim and rank not in (None, len(call.dim)):
            raise ValueError(f"dim has length {len(call.dim)}, but rank is {rank}")
        rank = len(call.dim) if call.dim else rank
    given = dict(types=types, constants=constants, block_dim=block_dim, launch=launch, rank=rank, backward=backward)
    fixed = {name: value for name, value in given.items() if value is not None}
    if isinstance(kernel, Export):
        tiling, call = tiling or kernel.tiling, call or kernel.example
        kernel, fixed = kernel.kernel, {**kernel.fixed, **fixed}
    caller = sys._getframe(1)
    return Export(kernel, fixed, Location(caller.f_code.co_filename, caller.f_lineno), tiling, call)


def _example(arguments: Any, dim: Any) -> Example | None:
    if not isinstance(arguments, Mapping | None):
        raise TypeError(f"example must be a dict by parameter name, not {type(arguments).__name__}")
    extents = tuple(dim) if isinstance(dim, list | tuple) else (dim,)
    if dim is not None and not (extents and all(type(extent) is int and extent > 0 for extent in extents)):
        raise ValueError(f"dim must be a positive integer, or several, not {dim!r}")
    return None if arguments is None and dim is None else Example(arguments or {}, None if dim is None else extents)


def is_kernel(value: object) -> bool:
    return hasattr(type(value), "__tilec_programs__")


def is_factory(kernel: Exportable) -> bool:
    """Whether calling it makes a kernel, and launches none. Its programs are those of a call with no arguments."""
    return bool(getattr(kernel, "__tilec_is_factory__", False))


def written_backward(kernel: Exportable) -> str | None:
    """The name of the kernel that was written as this one's backward pass."""
    backward = kernel.fixed.get("backward") if isinstance(kernel, Export) else None
    return backward if isinstance(backward, str) else None


def tiling_of(kernel: Exportable, default: Mode) -> Mode:
    return kernel.tiling or default if isinstance(kernel, Export) else default


def example_of(kernel: Exportable) -> Example | None:
    return kernel.example if isinstance(kernel, Export) else None


def find_kernels(module: ModuleType) -> dict[str, Exportable]:
    return {name: value for name, value in vars(module).items() if is_kernel(value)}
