"""TileLang's language: `import tilec.tilelang.language as T`. Its names come from the files of `builtins`."""

import tilec.tilelang.builtins as _builtins
import tilec.tilelang.language.fp8  # noqa: F401  (so that `T.fp8` needs no import of its own)

globals().update(_NAMES := _builtins.load().namespace())
__all__ = sorted(_NAMES)
__getattr__ = _builtins.missing
