"""Defaults for the commands' options, from the nearest pyproject.toml. A flag overrides its key.

[tool.tilec]
sources = ["src/kernels.py"]
arch = ["sm_90a"]
max-smem = "48K"
"""

from __future__ import annotations

import difflib
import os
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

COMMANDS = ("build", "run", "show", "report", "tune")


class _Key(NamedTuple):
    parameter: str
    kinds: tuple[type, ...]
    description: str
    is_path: bool = False


_KEYS = {
    "sources": _Key("sources", (list,), "a list of files", is_path=True),
    "output": _Key("output", (str,), "a folder", is_path=True),
    "depfile": _Key("depfile", (str,), "a file", is_path=True),
    "arch": _Key("archs", (list,), 'a list such as ["sm_80", "sm_90a"]'),
    "block-dim": _Key("block_dim", (int,), "an integer"),
    "backward": _Key("backward", (bool,), "true or false"),
    "max-smem": _Key("max_smem", (int, str), 'a size such as "48K"'),
    "tiling": _Key("tiling", (str,), '"auto", "ordered" or "written"'),
    "cuda": _Key("cuda", (int,), "12 or 13"),
    "lineinfo": _Key("lineinfo", (bool,), "true or false"),
}


def project_file() -> Path | None:
    candidates = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    return next(filter(Path.is_file, candidates), None)


def defaults() -> dict[str, Any]:
    """Values by the names of the commands' parameters. Paths count from the file's folder."""
    if not (path := project_file()):
        return {}
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8")).get("tool", {}).get("tilec", {})
    except (OSError, ValueError, AttributeError) as error:
        raise click.UsageError(f"Cannot read {path}: {error}") from None
    if not isinstance(table, dict):
        raise click.UsageError(f"tool.tilec in {path} must be a table.")
    return dict(_default(path, name, value) for name, value in table.items())


def blame(error: click.BadParameter) -> None:
    """Have the error name the key, if the bad value came from the file or the missing one could have."""
    for name, key in _KEYS.items():
        if error.ctx and (error.param_hint == f"--{name}" or (error.param and error.param.name == key.parameter)):
            if error.ctx.get_parameter_source(key.parameter) is ParameterSource.DEFAULT_MAP:
                error.param_hint = f"{name} in {project_file()}"
            elif isinstance(error, click.MissingParameter):
                error.param_hint = f"FILE, or `{name}` under [tool.tilec] in pyproject.toml"


def _default(path: Path, name: str, value: Any) -> tuple[str, Any]:
    if name not in _KEYS:
        choices = difflib.get_close_matches(name, _KEYS, n=1) or _KEYS
        raise click.UsageError(f"[tool.tilec] in {path} has no key {name!r}. Did you mean {' or '.join(choices)}?")
    key = _KEYS[name]
    is_bad_list = isinstance(value, list) and not (value and all(isinstance(item, str) for item in value))
    if type(value) not in key.kinds or is_bad_list:
        raise click.UsageError(f"[tool.tilec] in {path}: {name} must be {key.description}, not {value!r}.")
    if not key.is_path:
        return key.parameter, value
    if isinstance(value, list):
        return key.parameter, [os.path.relpath(path.parent / item) for item in value]
    return key.parameter, os.path.relpath(path.parent / value)
