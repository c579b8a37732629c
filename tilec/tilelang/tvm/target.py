"""A description of the GPU to compile for."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from tilec.runtime import get_device

_ENTERED: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


def _parsed(target: Any) -> Mapping[str, Any]:
    if isinstance(target, Mapping):
        return target
    if (text := str(target).strip()).startswith("{"):
        return dict(json.loads(text))
    return {"kind": text.partition(" ")[0], **dict(re.findall(r"-(\w+)=(\S+)", text))}


class Target:
    """From "cuda", "cuda -arch=sm_80", a dict or its JSON. Without an architecture, CUDA's has the device's."""

    def __init__(self, target: Any, host: Any = None) -> None:
        self.attrs = {key: value for key, value in _parsed(target).items() if key != "kind"}
        self.kind, self.host = SimpleNamespace(name=self.kind_of(target)), host
        self.keys = ("cuda", "gpu") if self.kind.name == "cuda" else (self.kind.name,)
        if self.kind.name == "cuda":
            arch = self.attrs.get("arch") or get_device().arch
            self.attrs = {"max_num_threads": 1024, "thread_warp_size": 32, **self.attrs, "arch": arch}

    @staticmethod
    def kind_of(target: Any) -> str:
        return "cuda" if (kind := str(_parsed(target).get("kind"))) == "auto" else kind

    @property
    def arch(self) -> str:
        return str(self.attrs.get("arch", ""))

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """That of the innermost `with`."""
        if not _ENTERED.get() and not allow_none:
            raise ValueError("no target has been entered")
        return next(reversed(_ENTERED.get()), None)

    def __enter__(self) -> Target:
        _ENTERED.set((*_ENTERED.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        _ENTERED.set(_ENTERED.get()[:-1])

    def export(self) -> dict[str, Any]:
        return {"kind": self.kind.name, **self.attrs}

    def __repr__(self) -> str:
        return json.dumps(self.export())
