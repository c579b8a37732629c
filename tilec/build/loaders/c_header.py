"""A package's C header: its code embedded, and one typed launch function for each kernel and direction.

Its private names carry a number, as in `tc2_launch`, so that headers of two releases can mix. Raise it in a release
that changes `header_runtime.h`; `header_public.h` never changes.
"""

from __future__ import annotations

import inspect
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass

from tilec.build.loaders.c_expressions import Names, c_string
from tilec.build.loaders.c_functions import LaunchFunction, array_type
from tilec.build.loaders.python import render
from tilec.runtime.device import parse_arch
from tilec.runtime.dtypes import spelt_type
from tilec.runtime.manifest.entries import Entry, directions_of
from tilec.runtime.manifest.expressions import describe
from tilec.runtime.torch_library.signatures import ascii_name
from tilec.toolchain.paths import LICENCE

WORDS_PER_LINE = 16


@dataclass(frozen=True)
class _ArrayType:
    name: str
    rank: int
    length: int  # C has no arrays of length 0


@dataclass(frozen=True)
class _Code:
    name: str
    images: dict[str, str]  # the words of each, by its C name
    fields: list[object]  # of its `tc2_code`


@dataclass(frozen=True)
class _Function:
    name: str
    doc: list[str]
    params: list[str]
    body: list[str]


def render_header(package: str, manifest: Entry, files: Mapping[str, bytes]) -> str:
    names, kernels = Names(), manifest["kernels"]

    def code_of(launch: Entry) -> str:
        return f"{codes[launch['files']['cubin']].name}()"

    codes = {
        launch["files"]["cubin"]: _code(launch, variant["arch"], files, names, package)
        for kernel in kernels
        for variant in kernel["variants"]
        for launch in variant["launches"]
    }
    functions = []
    for direction, suffix in (("forward", ""), ("backward", "_backward")):
        for kernel in (kernel for kernel in kernels if direction in directions_of(kernel)):
            name = names.of((kernel["name"], direction), f"{package}_{kernel['name']}{suffix}")
            function = LaunchFunction(kernel, direction, code_of, manifest["cuda"])
            functions.append(_Function(name, _doc(kernel, function), function.declarations(), list(function.body())))

    arrays = [param for kernel in kernels for param in kernel["params"] if param["kind"] == "array"]
    ranks = {array_type(param): len(param["shape"]) for param in arrays}
    return render(
        "header.h.j2",
        source=_in_comment(manifest["source"]),
        licence=LICENCE.read_text(encoding="utf-8").splitlines(),
        guard=f"TILEC_{ascii_name(package)}_H",
        array_types=[_ArrayType(name, rank, max(rank, 1)) for name, rank in sorted(ranks.items())],
        functions=functions,
        codes=codes.values(),
    )


def _code(launch: Entry, arch: str, files: Mapping[str, bytes], names: Names, package: str) -> _Code:
    """Only a target with no suffix has PTX that later GPUs can run."""
    (major, _), suffix = parse_arch(arch)
    stem = launch["files"]["cubin"].removesuffix(".cubin")
    kinds = ["cubin"] if suffix else ["cubin", "ptx"]
    images = {
        names.of((stem, kind), f"tc2_{package}_{stem}_{kind}"): _words(files[launch["files"][kind]]) for kind in kinds
    }
    sizes = launch["threads"], launch["shared_memory"]["dynamic_bytes"]
    fields = [c_string(launch["symbol"]), *sizes, major, *[*images, "NULL"][:2]]
    return _Code(names.of((stem, "code"), f"tc2_{package}_{stem}"), images, fields)


def _words(content: bytes) -> str:
    """Little-endian words, ending in a zero byte. They compile several times faster than bytes, and are aligned."""
    padded = content + bytes(8 - len(content) % 8)
    words = [hex(word) if word else "0" for (word,) in struct.iter_unpack("<Q", padded)]
    return ",\n".join(",".join(words[start : start + WORDS_PER_LINE]) for start in range(0, len(words), WORDS_PER_LINE))


def _doc(kernel: Entry, function: LaunchFunction) -> list[str]:
    def line(param: Entry) -> str:
        shape = f"[{', '.join(map(describe, param['shape']))}]" if param["shape"] else ""
        return f"  {function.c_name(param)}: {spelt_type(param, shape)}{', written' if param.get('written') else ''}"

    if function.gradients:
        lines = [f"The backward pass of {kernel['name']}. A gradient that is left out is a struct of zeros."]
    else:
        lines = [
            *inspect.cleandoc(kernel["doc"] or f"Launch {kernel['name']}.").splitlines(),
            *map(line, function.params),
        ]
    return [_in_comment(text) for text in lines]


def _in_comment(text: str) -> str:
    """Nothing that would end a comment, open another, or join two lines."""
    printable = "".join(char if char.isprintable() else " " for char in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable).rstrip("\\ ")
