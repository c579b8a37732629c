"""TileLang's language: `import tilec.tilelang.language as T`.

values/      scalars, tensors and dtypes, and the trace of the program that is being evaluated
syntax/      what Python's statements mean
builtins/    the names of `T`
"""

import tilec.tilelang.language.fp8  # noqa: F401  (so that `T.fp8` needs no import of its own)
from tilec.tilelang.language.builtins.refused import missing as __getattr__  # noqa: F401
from tilec.tilelang.language.registry import LANGUAGE as _LANGUAGE

_LANGUAGE.load(f"{__name__}.builtins")
globals().update(_LANGUAGE.namespace())
__all__ = sorted(_LANGUAGE.entries)
