"""C++ names: the user's own wherever they can be."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class compl
    concept const consteval constexpr constinit const_cast continue co_await co_return co_yield decltype default delete
    do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable
    namespace new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires return short signed sizeof static static_assert static_cast struct switch template this thread_local throw
    true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq
    tc threadIdx blockIdx blockDim gridDim warpSize assert errno linux unix i386 stdin stdout stderr math_errhandling
"""
RESERVED = frozenset(_WORDS.split())
# Macros of the compilers and their headers are all in capitals. Short names such as M, A0 or KV are safe.
_MAY_BE_MACRO = re.compile(r"[A-Z][A-Z0-9_]{2,}|M_\w+|L_tmpnam|P_tmpdir|cuda[A-Z]\w*")


def identifier(text: str) -> str:
    """`text` if C++ accepts it, or else something close: `größe` becomes `gru00f6u00dfe`, and `int` becomes `int_`."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda match: "_" if match[0].isascii() else f"u{ord(match[0]):04x}", text)
    name = re.sub(r"__+", "_", name).lstrip("_")
    name = f"v{name}" if name[:1].isdigit() else name or "t"
    return f"{name}_" if name in RESERVED or _MAY_BE_MACRO.fullmatch(name) else name


class Names:
    """No name shadows another, and a name is free again when its block ends."""

    def __init__(self) -> None:
        self._names: dict[Hashable, str] = {}
        self._taken: set[str] = set()
        self._counts: dict[str, int] = {}  # for each base, the number up to which its names are all taken
        self._scope: list[tuple[str, str, int]] = []  # each name of this block, its base, and the count before it

    def __getitem__(self, owner: Hashable) -> str:
        return self._names[owner]

    def get(self, owner: Hashable) -> str | None:
        return self._names.get(owner)

    def fix(self, owner: Hashable, text: str) -> None:
        self._names[owner] = text

    def declare(self, owner: Hashable, wanted: str) -> str:
        name = base = identifier(wanted)
        count = before = self._counts.get(base, 1)
        while name in self._taken:
            count += 1
            name = f"{base.rstrip('_')}_{count}"
        self._taken.add(name)
        self._counts[base] = count
        self._scope.append((name, base, before))
        self._names[owner] = name
        return name

    @contextmanager
    def block(self) -> Iterator[None]:
        outer, self._scope = self._scope, []
        yield
        for name, base, before in reversed(self._scope):
            self._taken.remove(name)
            self._counts[base] = before
        self._scope = outer
