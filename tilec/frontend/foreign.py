"""A user's C++ as an `ir.Foreign`: its operands, the headers that it includes, and the effects that its text shows."""

from __future__ import annotations

import hashlib
import linecache
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from tilec import cpp, ir
from tilec.diagnostics import Location, UnsupportedError
from tilec.frontend.memo import Memo
from tilec.frontend.snapshot import Place

# `runtime_headers/foreign` has what kernels use of these, whether or not it is asked for.
_PROVIDED = re.compile(
    r"c?(assert|float|limits|math|stddef|stdint|stdio|stdlib|string)(\.h)?|type_traits|algorithm|cuda/std/(cstdint|limits)"
    r"|cuda(_runtime|_fp16|_bf16|_fp8)?\.h|math_constants\.h|cutlass/(numeric_types|half|bfloat16|float8)\.h"
    r"|tl_templates/cuda/(common|cuda_fp8)\.h"
)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*[<"]([^>"\n]+)[>"]', re.MULTILINE)
_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once", re.MULTILINE)
LONGEST_TEXT = 1 << 22  # characters, with all that it includes

_ASM = r"\b(?:asm|__asm__?)\b"
_BLOCK_BARRIER = r"__syncthreads|WP_TILE_SYNC|\bbar(?:rier)?(?:\.cta)?\.sync\S*\s+0\s*;"
_WARP_WIDE = r"\b__\w+_sync\b|__syncwarp|\.sync\b"
_ORDERING = rf"__sync|WP_TILE_SYNC|__threadfence|atomic|\bvolatile\b|{_ASM}"
_VARYING = (
    r"threadIdx|WP_TILE_THREAD_IDX|__shared__|\bstatic\b(?!\s+(?:const|inline|__))|\bvolatile\b|atomic|clock|malloc"
    r"|__(?:activemask|ballot|any|all|match|reduce)|%%?[a-z]{3}|\b(?:atom|elect|vote|mbarrier)\."
)
_WORD = r"(?:u?int64(?:_t)?|u?intptr_t|size_t|long)"
_HEADERS: ContextVar[dict[Path, Place] | None] = ContextVar("headers", default=None)


class Operands:
    """Collects a call's arguments. Each method gives the C++ for one."""

    def __init__(self) -> None:
        self.args: list[ir.Expr | ir.Pointer] = []

    def _name(self, arg: ir.Expr | ir.Pointer) -> str:
        self.args.append(arg)
        return f"tc_{len(self.args) - 1}"

    def value(self, value: ir.Expr) -> str:
        is_narrow = value.dtype.is_float and value.dtype.size < 4
        return f"tc::foreign::theirs({self._name(value)})" if is_narrow else self._name(value)

    def address(self, element: ir.View, writes: bool) -> str:
        """It is to tilec's own type, and to const unless it `writes`."""
        return self._name(ir.Pointer(element.unchecked(), writes))


def prelude(header: str, threads: Sequence[int]) -> ir.Snippet:
    return ir.Snippet(f'{cpp.FOREIGN}{", ".join(map(str, threads))}\n#include "foreign/{header}"')


def with_headers(text: str, location: Location | None, folders: Sequence[str] = (), within: Sequence[Path] = ()) -> str:
    """The text with each header in place of its `#include`, so that what is cached or shipped depends on no file."""
    code, parts, done = cpp.without_comments(text), [], 0
    for include in _INCLUDE.finditer(code):
        name, before = include[1], code[: include.start()]
        if not _PROVIDED.fullmatch(name):
            Memo.lapse()  # a warm start can't tell what the file holds now
        nearby = [str(Path(location.file).parent)] if location else []
        path = next((path for folder in (*nearby, *folders, ".") if (path := Path(folder, name)).is_file()), None)
        lacking = f"tilec has no header `{name}`"
        if _PROVIDED.fullmatch(name) or (path and path.resolve() in within):
            included = ""
        elif path:
            resumed = f"// {Path(location.file).name}:{location.line}:" if location else ""
            included = f"{_header(path.resolve(), folders, within)}\n{resumed}\n"
        elif len(re.findall(r"#\s*if", before)) > len(re.findall(r"#\s*endif", before)):
            included = f"#error {lacking}"
        else:
            hint = (
                "it has CUDA's own functions and types, and those of the headers that `-I` in `compile_flags` leads to"
            )
            line = Location(location.file, before.count("\n") + 1) if location and within else location
            raise UnsupportedError(lacking, line, hint=hint)
        parts += [text[done : include.start()], included]
        done = include.end()
        if sum(map(len, parts)) > LONGEST_TEXT:
            raise UnsupportedError(f"with its headers, this C++ has over {LONGEST_TEXT:,} characters", location)
    return _ONCE.sub("", "".join([*parts, text[done:]]))


@contextmanager
def noting_headers() -> Iterator[dict[Path, Place]]:
    """Those that are read within it, for a snapshot to watch."""
    token = _HEADERS.set(headers := dict[Path, Place]())
    try:
        yield headers
    finally:
        _HEADERS.reset(token)


def _header(path: Path, folders: Sequence[str], within: Sequence[Path]) -> str:
    if (headers := _HEADERS.get()) is not None:
        headers.setdefault(path, Place.of_file(path))
    text = path.read_text(encoding="utf-8", errors="replace")
    text = memo.entry(Path, str(path), text) if (memo := Memo.current()) else text
    linecache.updatecache(str(path))  # for an error to quote
    whole = f"// {path.name}:1:\n" + with_headers(text, Location(str(path), 1), folders, (*within, path))
    guard = f"TC_ONCE_{digest(text)}"
    return f"#ifndef {guard}\n#define {guard}\n{whole}\n#endif" if _ONCE.search(text) else whole


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]


def reached(call: str, text: str) -> str:
    """The call and the text, without comments and without the functions that it can't lead to."""
    code, unused = cpp.without_comments(text), list(cpp.definitions(text))
    if cpp.bare(text).count("{") != cpp.bare(text).count("}"):  # as where both sides of an #if open a body
        return f"{call};\n{code}"
    starts, ends = [definition.start for definition in unused], [definition.end for definition in unused]
    found = latest = f"{call};\n" + "".join(code[a:b] for a, b in zip([0, *ends], [*starts, len(code)], strict=True))
    while latest:
        names = {"operator", *re.findall(r"\w+", latest)}
        latest = "\n".join(code[start:end] for name, _, start, end in unused if name in names or "##" in latest)
        unused = [definition for definition in unused if code[definition.start : definition.end] not in latest]
        found += latest
    return found


def with_effects(op: ir.Foreign, code: str, pure: bool = False, is_ordered_by_hand: bool = False) -> ir.Foreign:
    """`code` is all that the call may run, without comments. What it does not mention, it does not do."""

    def has(pattern: str) -> bool:
        return re.search(pattern, code) is not None

    if has(r"extern\s+__shared__"):
        hint = "declare a `__shared__` array of a fixed size, or pass a tile"
        raise UnsupportedError("`extern __shared__` memory holds tilec's own tiles", op.location, hint=hint)
    scope = ir.Convergence.WARP if has(_WARP_WIDE) else ir.Convergence.THREAD
    is_uniform, sees_grid = not has(_VARYING), has(r"\b(?:blockIdx|gridDim)\b|%n?ctaid")
    effects = ir.ForeignEffects(
        pure=pure and is_uniform and not sees_grid,  # a pure call may be given to another thread
        convergence=ir.Convergence.BLOCK if has(_BLOCK_BARRIER) else scope,
        orders_memory=has(_ORDERING),
        async_proxy=has(r"\.bulk\b|wgmma\."),
        is_uniform=is_uniform,
        sees_grid=sees_grid,
        is_async=has(rf"{_ASM}|__cvta"),
        is_ordered_by_hand=is_ordered_by_hand,
    )
    op = op.replace(declared=effects)
    return reaching_all_memory(op) if op.takes_words and _follows_words(code) else op


def reaching_all_memory(op: ir.Foreign) -> ir.Foreign:
    """With a further operand, which says that it may read and write anything in global memory."""
    if any(access.buffer.absolute and access.writes for access in op.pointed_at):
        return op
    return op.replace(args=(*op.args, ir.Pointer(ir.absolute_buffer(ir.u8, op.location)[0].unchecked(), writes=True)))


def _follows_words(code: str) -> bool:
    """Whether it makes a pointer of something that is declared as a 64-bit integer, or as an array of them."""
    words = set(re.findall(rf"\b{_WORD}\b(?:\s|[*&>]|const\b|__restrict__)+(\w+)", code))
    words |= {name for name, start in re.findall(r"\bauto\s+(\w+)\s*=\W*(\w+)", code) if start in words}
    followed = re.findall(r"\*\s*(?:const\s*)?(?:>\s*\(|\))[\s(*]*(\w+)", code)
    followed += re.findall(r'"l"\s*\(\s*(\w+)', code) if "[%" in code else []
    words -= set(re.findall(r'"=l"\s*\(\s*(\w+)', code))  # such as a cache policy
    return not words.isdisjoint(followed)
