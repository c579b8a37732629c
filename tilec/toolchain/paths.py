"""Where the C++ headers and the templates are: beside the package in a checkout, inside it in a wheel."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
_ROOT = _PACKAGE if (_PACKAGE / "runtime_headers").is_dir() else _PACKAGE.parent

HEADERS = _ROOT / "runtime_headers"
TEMPLATES = _ROOT / "templates"
CMAKE = _PACKAGE / "cmake"
LICENCE = _PACKAGE / "runtime" / "LICENSE"  # it goes wherever a copy of the runtime or the headers does
