"""The two things in a user's CUDA that the host's compiler can't be given: inline PTX, and `__shared__` variables."""

from __future__ import annotations

import re
from typing import NamedTuple

from tilec import cpp
from tilec.diagnostics import UnsupportedError

STATIC_SHARED_BYTES = 48 << 10  # that CUDA allows
ARCH_WITHOUT_PTX = 700

_ASM = re.compile(r"\b(?:asm|__asm__?)\b(?:\s*(?:volatile|__volatile__))?\s*\(")
_INSTRUCTION = re.compile(r'(?:^|[;{"]|\\[nt]|@!?%?\w+)\s*([a-z]\w*(?:(?:\.|::)\w+)*)[\s;"]')
_SHARED = re.compile(r"((?:\b(?:static|volatile|(?:__align__|alignas)\s*\([^()]*\))\s*)*)\b__shared__\b([^;]*);")


class Adapted(NamedTuple):
    text: str  # with every line where it was
    arch: int  # its `__CUDA_ARCH__`
    static_shared_bytes: int  # to keep free for it


def adapted(text: str, version: int) -> Adapted:
    """Code that has PTX is told that the GPU is an old one, so that it takes the plain branch if it has one."""
    code, edits = cpp.bare(text), list[tuple[int, int, str]]()
    for asm in _ASM.finditer(code):
        end = cpp.closing(code, asm.end() - 1) + 1
        instruction = _INSTRUCTION.search(cpp.without_comments(text[asm.end() : end]))
        is_empty = re.match(
            r'\s*""\s*(?::[^"]*"memory"\s*)?\)', text[asm.end() : end]
        )  # it only holds the compiler back
        refusal = f'tc::emulator::refuse_ptx("{instruction[1] if instruction else "asm"}")'
        edits += [] if is_empty else [(asm.start(), end, refusal)]
    arch = ARCH_WITHOUT_PTX if edits else 10 * version
    variables, functions = list(_SHARED.finditer(code)), list(cpp.definitions(text))
    for number, shared in enumerate(variables):
        if not any(function.start < shared.start() < function.end for function in functions):
            location = cpp.quoted_above(text[: shared.start()].split("\n"), {})
            raise UnsupportedError("the emulator takes `__shared__` variables only within a function", location)
        edits.append((shared.start(), shared.end(), _in_shared_memory(shared, f"tc_shared_{number}")))
    for first, end, new in sorted(edits, reverse=True):
        text = text[:first] + new + "".join(re.findall(r"\\?\n", text[first:end])) + text[end:]
    return Adapted(text, arch, STATIC_SHARED_BYTES * bool(variables))


def _in_shared_memory(declaration: re.Match[str], struct: str) -> str:
    """__shared__ float a[8], b;      =>      struct S { float a[8], b; }; auto& a = tc_shared<S>("a").a; ..."""
    members = " ".join(re.sub(r"\bstatic\b|\\", "", declaration[1] + declaration[2]).split())
    names = [re.findall(r"\w+", part.partition("[")[0])[-1] for part in cpp.listed(members) if re.search(r"\w", part)]
    references = (f'auto& {name} = tc_shared<{struct}>("{", ".join(names)}").{name};' for name in names)
    return " ".join([f"struct {struct} {{ {members}; }};", *references])
