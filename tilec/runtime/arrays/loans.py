"""What a launch owes to the library that an array belongs to.

A call on an array that has only DLPack waits for its kernel. The protocol can't tell the lender when the memory is
free, and a capsule that was kept would stop JAX from donating it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(slots=True)
class Loan:
    """The terms on which a kernel may use an array. `ordering` keeps to them."""

    # Where its library is working on it. The launch keeps its order with that stream.
    stream: int | None = None
    # Asks again for that stream, which may have changed if the loan is kept from call to call.
    ask_stream: Callable[[], int | None] | None = field(default=None, compare=False)
    # The CUDA context that holds it, where its library names no stream.
    context: int = field(default=0, compare=False)
    # The torch tensor whose version a write must bump.
    tensor: Any = field(default=None, compare=False)
    # The DLPack capsule, without which the memory may be taken back.
    capsule: object = field(default=None, compare=False)
    # Whether its library can't be told of our work, which must then be done before the call returns.
    must_finish: bool = field(default=False, compare=False)
    # For the runtime's own arrays, whose streams nobody else knows.
    history: History | None = field(default=None, compare=False)


@dataclass(slots=True)
class History:
    """Where one of the runtime's allocations was last used."""

    last_use: object = None  # a `Device.mark`, or None for the default stream
    is_in_graph: bool = False  # so any stream may be replaying the work that writes it
