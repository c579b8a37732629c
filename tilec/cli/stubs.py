"""`tilec stubs`. An editor knows `tilec.warp` by the stubs beside it. These files tell it that `warp` is the same."""

from __future__ import annotations

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from tilec.cli import common
from tilec.compat import DIALECTS
from tilec.diagnostics import TilecError

SIGNATURE = "# Written by `tilec stubs`, which replaces it.\n"
_INTERNAL = {
    "tilec.warp": "host jet_spaces language libraries lowering",
    "tilec.tilelang": "host linking lowering paths",
    "tilec.tilelang.language": "builtins registry syntax values",
}


def is_public(module: str) -> bool:
    """Whether a dialect's module is one that the original has too."""
    hidden = (f"{parent}.{child}." for parent, children in _INTERNAL.items() for child in children.split())
    return "._" not in module and not f"{module}.".startswith(tuple(hidden))


@click.command(short_help="Let an editor see tilec behind `import warp` and `import tilelang`.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="typings",
    show_default=True,
    help="The folder that gets them.",
)
def stubs(output: Path) -> None:
    """Write stubs through which an editor or a type checker takes `warp`, `tilelang` and `tvm` for tilec's own.

    pyright and VS Code look in `typings` by themselves. Add the folder to mypy's `mypy_path`, or jedi's `extra_paths`.
    """
    files = {output / path: text for alias, dialect in DIALECTS.items() for path, text in _aliases(alias, dialect)}
    with common.reporting_errors():
        for path in (path for alias in DIALECTS for path in sorted((output / alias).rglob("*")) if path.is_file()):
            if not path.read_bytes().startswith(SIGNATURE.encode()):
                raise TilecError(f"tilec did not write {path}", hint="move it away, or choose another folder with -o")
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
    click.echo(f"Wrote stubs of {', '.join(DIALECTS)} to {click.format_filename(output)}")


def _aliases(alias: str, dialect: str) -> Iterator[tuple[Path, str]]:
    """Each module's file, and its text. A module that has no file has the names of its sources, or is unsupported."""
    for child in pkgutil.iter_modules(importlib.import_module(dialect).__path__, f"{dialect}."):
        if is_public(child.name):
            importlib.import_module(child.name)
    sources = {
        name.replace(dialect, alias, 1): [module] if vars(module).get("__file__") else vars(module).get("_sources")
        for name, module in list(sys.modules.items())
        if f"{name}.".startswith(f"{dialect}.") and is_public(name)
    }
    supported = [name for name in sources if sources[name]]
    parents = {name.rsplit(".", depth)[0] for name in supported for depth in range(1, name.count(".") + 1)}
    for name in {*supported, *parents}:
        path = Path(*name.split("."))
        imports = (f"from {source.__name__} import *\n" for source in sources.get(name) or ())
        yield path / "__init__.pyi" if name in parents else path.with_suffix(".pyi"), "".join([SIGNATURE, *imports])
