"""Give each foreign call the C++ of its program, and the effects that this shows it to have.

That can only be finished once the program is compiled, since `compile_flags` may name more of it.
"""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilec import cpp, ir
from tilec.diagnostics import CompileError, UnsupportedError
from tilec.frontend.foreign import reached, with_effects, with_headers

FLAG = "tilec.cpp"  # starts the key of a `pass_configs` entry, such as "tilec.cpp -D N=4"
_SPELLINGS = {
    "-include": "-include", "--pre-include": "-include", "-I": "-I", "--include-path": "-I", "-isystem": "-I",
    "-D": "-D", "--define-macro": "-D", "-U": "-U", "--undefine-macro": "-U",
}  # fmt: skip
# What starts work that only an instruction of its own can wait for. `T`'s waits for those know only tilec's own.
_WAITS = {r"wgmma\.mma_async": "wgmma.wait_group", r"\.bulk_group": "cp.async.bulk.wait_group"}


def preprocessor_configs(flags: Any) -> dict[str, bool]:
    """The flags that change what C++ says, as keys."""
    items = [flags] if isinstance(flags, str) else flags or ()
    words = iter([word for item in items for word in (shlex.split(item) if item.startswith("-") else [item])])
    configs = {}
    for word in words:
        if found := re.fullmatch(rf"({'|'.join(_SPELLINGS)})(?:(?<=-[IDU])(.+)|=(.+))?", word):
            configs[f"{FLAG} {_SPELLINGS[found[1]]} {found[2] or found[3] or next(words, '')}"] = True
    return configs


def linked(program: ir.Program, imported: Iterable[ir.Snippet], configs: Mapping[str, Any]) -> ir.Program:
    if not (calls := ir.find(program.kernels, ir.Foreign)):
        return program
    configs = {**preprocessor_configs(configs.get("tl.device_compile_flags")), **configs}
    flags = [key.split(" ", 2)[1:] for key in configs if isinstance(key, str) and key.startswith(f"{FLAG} ")]
    folders, location = [value for flag, value in flags if flag == "-I"], calls[0].location
    written = [ir.Snippet("\n".join(_directives(flags, folders, calls[0])), location), *imported]
    sources = [ir.Snippet(with_headers(own.text, own.location, folders), own.location) for own in written if own.text]
    texts = [source.text for source in sources]

    def link(op: Any) -> Any:
        if not isinstance(op, ir.Foreign):
            return op
        return linked_call(_with_constant_pointers(op, texts), texts).replace(sources=(*op.sources, *sources))

    dense = {param.buffer for param in program.params if isinstance(param, ir.ArrayParam) and param.dense}
    kernels = [kernel.with_body(ir.rewrite_ops(kernel.body, link)) for kernel in program.kernels]
    for kernel in kernels:
        _check(kernel, texts)
    return program.replace(kernels=tuple(_requiring_rows(kernel, dense) for kernel in kernels))


def linked_call(op: ir.Foreign, texts: Sequence[str]) -> ir.Foreign:
    return with_effects(op, _reached(op.function, "\n".join(texts)), pure=op.effects.pure)


_reached = functools.lru_cache(256)(reached)


@functools.lru_cache(8)
def _definitions(text: str) -> list[cpp.Definition]:
    return list(cpp.definitions(text))


def _directives(flags: Sequence[Sequence[str]], folders: Sequence[str], first: ir.Foreign) -> Iterator[str]:
    """As with a compiler, every macro is defined before any file is read."""
    for flag, value in flags:
        name, equals, definition = value.partition("=")
        yield from [f"#undef {name.partition('(')[0]}"] * (flag in ("-D", "-U"))
        yield from [f"#define {name} {definition if equals else 1}"] * (flag == "-D")
    for name in (value for flag, value in flags if flag == "-include"):
        if path := next(filter(Path.is_file, (Path(folder, name) for folder in (".", *folders))), None):
            name = str(path.resolve())
        elif Path(name).is_absolute():
            raise CompileError(f"`compile_flags` includes `{name}`, but there is no such file", first.location)
        yield f'#include "{name}"'


def _with_constant_pointers(op: ir.Foreign, texts: Sequence[str]) -> ir.Foreign:
    """A global tensor is only read, if each function of that name takes it as a pointer to const, and keeps it so."""
    if _casts_const_away(_reached(op.function, "\n".join(texts))):
        return op
    name = re.findall(r"\w+", op.function.partition("<")[0])[-1:]
    known = [own.parameters for own in _definitions("\n".join(texts)) if [own.name] == name]
    known = known or [["const void*"]] * bool(re.fullmatch(r"__ld(?:g|c[agsv]|lu)", op.function))
    args = list(op.args)
    for position, text in enumerate(cpp.listed(cpp.bare(op.code[len(op.function) + 1 : -1])) if known else ()):
        declared = [parameters[position] for parameters in known if position < len(parameters)]
        if (operand := re.search(r"\btc_(\d+)", text)) and declared and all(map(_is_to_const, declared)):
            arg = args[int(operand[1])]
            if isinstance(arg, ir.Pointer) and arg.element.buffer.scope is ir.Scope.GLOBAL:
                args[int(operand[1])] = arg.replace(writes=False)
    return op.replace(args=tuple(args))


def _casts_const_away(code: str) -> bool:
    constant = re.findall(r"\b(?:const\b[\w\s:<>]*\*|auto\b)(?:\s|[*&]|const\b|__restrict__)*(\w+)", code)
    cast = re.findall(r"\((?![^()]*\bconst\b)[\w\s:<>]+\*\s*\)[\s(&]*(\w+)", code)
    return "const_cast" in code or not set(constant).isdisjoint(cast)


def _is_to_const(parameter: str) -> bool:
    return parameter.count("*") == 1 and re.search(r"\bconst\b", parameter.partition("*")[0]) is not None


def _check(kernel: ir.Kernel, texts: Sequence[str]) -> None:
    for op in ir.find(tuple(ir.find(kernel.body, ir.Parallel)), ir.Foreign):
        if op.effects.convergence >= ir.Convergence.BLOCK:
            raise CompileError(f"`{op.function}` has a barrier, so it can't stand inside T.Parallel", op.location)
    codes = {op: _reached(op.function, "\n".join(texts)) for op in ir.find(kernel.body, ir.Foreign)}
    for start, wait in _WAITS.items():
        starting = [op for op, code in codes.items() if re.search(start, code)]
        if starting and not any(wait in code for code in codes.values()):
            message = f"`{starting[0].function}` starts asynchronous work that no builtin of tilec's waits for"
            raise UnsupportedError(message, starting[0].location, hint=f"wait for it in C++, with `{wait}`")


def _requiring_rows(kernel: ir.Kernel, dense: set[ir.Buffer]) -> ir.Kernel:
    """A `T.Tensor` may have any strides, unless a function has its address: that can't know of them."""
    lent = dict.fromkeys(access.buffer for op in ir.find(kernel.body, ir.Foreign) for access in op.pointed_at)
    conditions = [
        ir.call("or", ir.as_expr(extent) <= 1, ir.call("eq", stride, usual))
        for array in filter(dense.__contains__, lent)
        for extent, stride, usual in zip(array.shape, array.strides, ir.dense_strides(array.shape), strict=True)
    ]
    return kernel.replace(requires=(*kernel.requires, *(test for test in conditions if test != ir.TRUE)))
