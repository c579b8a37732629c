"""A package's Python: `__init__.py`, with a typed, documented callable for each kernel, and its operators."""

from __future__ import annotations

import inspect
import keyword
import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass

import jinja2

from tilec.diagnostics import TilecError
from tilec.runtime.dtypes import is_float, spelt_type
from tilec.runtime.interpreter import OLDEST_PYTHON
from tilec.runtime.manifest.entries import Entry, directions_of, rank_of
from tilec.runtime.manifest.expressions import describe
from tilec.toolchain.paths import TEMPLATES

SIGNATURE = "# Written by `tilec build`, which replaces it."
RESERVED_NAMES = ("_runtime", "_package", "_operators", "_Operators", "torch_ops", "jax_ops", "staticmethod")
_LOADER_KEYWORDS = ("dim", "stream", "grads")


@dataclass(frozen=True)
class _Callable:
    name: str
    class_name: str
    inner_name: str  # of the runtime's kernel, which the callable passes its arguments to
    doc: str
    params: dict[str, str]  # the annotation of each
    takes_dim: bool
    has_backward: bool
    result: str


def identifier(text: str, taken: Collection[str] = ()) -> str:
    """The nearest Python name to `text` that is not taken."""
    name = "".join(char if f"_{char}".isidentifier() else "_" for char in unicodedata.normalize("NFKC", text))
    name = name if name.isidentifier() else f"_{name}"
    while keyword.iskeyword(name) or name in taken:
        name += "_"
    return name


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["docstring"] = _docstring_text
    return environment.get_template(template).render(**values)


def render_torch_ops(manifest: Entry) -> str:
    what = "torch.library operators, with shape functions and autograd"
    return _render_operators(manifest, what, "torch_library.operators", "Operators", is_pure=False)


def render_jax_ops(manifest: Entry) -> str:
    what = "JAX functions, for jit, vmap and grad"
    return _render_operators(manifest, what, "xla.functions", "Functions", is_pure=True)


def _render_operators(manifest: Entry, what: str, home: str, maker: str, is_pure: bool) -> str:
    kernels = [kernel for kernel in manifest["kernels"] if "forward" in directions_of(kernel)]
    docs = {kernel["name"]: _doc(kernel, is_pure=is_pure) for kernel in kernels}
    source = manifest["source"]
    return render("operators.py.j2", signature=SIGNATURE, source=source, docs=docs, what=what, home=home, maker=maker)


def render_loader(manifest: Entry) -> str:
    names = [kernel["name"] for kernel in manifest["kernels"]]
    for name in names:
        if identifier(name, RESERVED_NAMES) != name or re.fullmatch("__.*__", name):
            raise TilecError(f"a package cannot have a kernel named `{name}`", hint="bind it to another name")
    taken = set(names)
    kernels = [_describe(kernel, taken) for kernel in manifest["kernels"]]
    python = "{}.{}".format(*OLDEST_PYTHON)
    return render("loader.py.j2", signature=SIGNATURE, source=manifest["source"], python=python, kernels=kernels)


def _docstring_text(text: str) -> str:
    """Text that reads back unchanged from between triple quotes."""
    escaped = "".join(
        char if char == "\n" or (char.isprintable() and char != "\\") else ascii(char)[1:-1] for char in text
    )
    return re.sub(r'"(?="|\Z)', r'\\"', escaped)


def _doc(kernel: Entry, *more_arguments: str, is_pure: bool = False) -> str:
    """The kernel's own docstring, and then what it takes and returns. A pure function returns what it writes."""
    inputs: list[str] = []
    outputs: list[str] = []
    for param in kernel["params"]:
        shape = f"[{', '.join(map(describe, param['shape']))}]" if param["shape"] or param["kind"] == "array" else ""
        line = f"{param['name']}: {spelt_type(param, shape)}"
        if param.get("output") or (is_pure and param.get("written")):
            outputs.append(line)
        if not param.get("output"):
            inputs.append(line + (", written" if param.get("written") and not is_pure else ""))
    if ranks := [rank for rank in dict.fromkeys(map(rank_of, kernel["variants"])) if rank is not None]:
        inputs.append(f"dim: the extent of the launch, of length {' or '.join(map(str, ranks))}")
    lists = {"Arguments:": [*inputs, *more_arguments], "Returns:": outputs}
    sections = ["\n    ".join([heading, *lines]) for heading, lines in lists.items() if lines]
    return "\n\n".join([inspect.cleandoc(kernel["doc"] or f"Launch {kernel['name']}."), *sections])


def _describe(kernel: Entry, taken: set[str]) -> _Callable:
    """`taken` has the module's names, and gains those that this kernel needs."""
    params: dict[str, str] = {}
    for param in kernel["params"]:
        if not param.get("output"):
            params[identifier(param["name"], [*_LOADER_KEYWORDS, *params])] = _annotation(param)
    results = ["_runtime.Output"] * (len(kernel["params"]) - len(params))
    class_name, inner_name = (
        identifier(f"_{word}_{kernel['name']}", {*taken, *params}) for word in ("Kernel", "kernel")
    )
    taken |= {class_name, inner_name}
    return _Callable(
        name=kernel["name"],
        class_name=class_name,
        inner_name=inner_name,
        doc=_doc(kernel, "stream: where to launch; by default, the caller's current stream"),
        params=params,
        takes_dim=any(rank_of(variant) is not None for variant in kernel["variants"]),
        has_backward="backward" in directions_of(kernel),
        result=f"tuple[{', '.join(results)}]" if len(results) > 1 else "".join(results) or "None",
    )


def _annotation(param: Entry) -> str:
    if param["kind"] == "array":
        return "_runtime.ArrayLike"
    if param["shape"]:
        return "_runtime.Components"
    return "bool" if param["dtype"] == "bool" else "float" if is_float(param["dtype"]) else "int"
