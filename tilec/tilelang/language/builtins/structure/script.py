"""The statements of TVM's script that have a meaning in a tile kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

from tilec.tilelang.language.builtins.nodes import GROUP
from tilec.tilelang.language.builtins.structure.declarations import make_tensor
from tilec.tilelang.language.builtins.structure.loops import Parallel
from tilec.tilelang.language.builtins.tiles.storage import alloc_global, allocate
from tilec.tilelang.language.registry import LANGUAGE, builtin
from tilec.tilelang.language.values.tensors import Tensor
from tilec.tilelang.language.values.trace import Annotations, is_in_kernel, trace


@builtin(GROUP, name="parallel")
class ParallelRange(Parallel):
    """`T.Parallel`, over a range."""

    def __init__(self, start: Any, stop: Any = None, *, annotations: Annotations = None) -> None:
        self._start = 0 if stop is None else start
        super().__init__(start if stop is None else stop - start, annotations=annotations)

    @contextmanager
    def open(self, names: Sequence[str]) -> Iterator[Any]:
        with super().open(names) as index:
            yield index + self._start


@builtin(GROUP, "allocate", "sblock_alloc_buffer")
def alloc_buffer(shape: Any, dtype: Any = "float32", scope: str = "global", annotations: Annotations = None) -> Tensor:
    """`T.alloc_global`, `T.alloc_shared` or their kin, by the name of the scope."""
    return alloc_global(shape, dtype) if scope == "global" else allocate(shape, dtype, scope)


@builtin(GROUP)
def decl_buffer(
    shape: Any, dtype: Any = "float32", data: Any = None, strides: Any = None, *, scope: str = "global", align: int = 0
) -> Tensor:
    """A tensor over another's `.data`, or else a new one."""
    if data is None and strides is not None:
        raise NotImplementedError("a new tensor is dense, so it takes no `strides`")
    return alloc_buffer(shape, dtype, scope) if data is None else make_tensor(data, shape, dtype, strides)


@builtin(GROUP)
def sblock(name: str = "", no_realize: bool = False) -> AbstractContextManager[None]:
    """Groups statements, to no effect."""
    trace()
    return nullcontext()


@builtin(GROUP, "writes", "sblock_attr")
def reads(*described: Any) -> None:
    """Accepted, and has no effect: tilec sees for itself what the statements of a block do."""
    trace()


@builtin(GROUP)
class KernelLaunchFrame:
    """`Current()` has the functions that give the open kernel's indices and extents. Outside a kernel it is None."""

    @staticmethod
    def Current() -> Any:
        asked = {name: entry.value for name, entry in LANGUAGE.entries.items() if name.startswith("get_")}
        if not is_in_kernel():
            return None
        threads = asked["get_thread_extents"]()
        count = threads[0] * threads[1] * threads[2]
        facts = {"blocks": asked["get_block_bindings"](), "threads": asked["get_thread_bindings"]()}
        return SimpleNamespace(**asked, **facts, num_threads=count, get_num_threads=lambda: count)
