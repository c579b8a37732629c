"""What a launch does if torch.compile meets it. Dynamo follows this code, and cannot follow the launch itself.

It runs an `import` for real, so the part that needs torch is loaded only then.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")


def is_traced() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def launch(key: str, /, *arguments: Any, dim: Any = None, stream: Any = None) -> Any:
    """As one node of the graph if it can be, and otherwise outside it. `key` is from `pytorch.traceable`."""
    from .torch_library import tracing

    return tracing.launch(key, arguments, dim, stream)


def unwatched(function: Callable[[], Result]) -> Result:
    """After a graph break Dynamo takes up each function that is called, and must not take up the compiler's."""
    return (sys.modules["torch"].compiler.disable(function) if "torch._dynamo" in sys.modules else function)()


def outside_the_graph(function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Result:
    """Call it. Under torch.compile that breaks the graph, and the error of fullgraph=True names the way round."""
    if not is_traced():
        return function(*arguments, **keywords)
    from .torch_library import tracing

    result: Result = tracing.needs_torch_ops(function, arguments, keywords)
    return result
