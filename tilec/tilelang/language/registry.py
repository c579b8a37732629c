"""The table behind `tilelang.language`."""

from tilec.frontend import Registry

LANGUAGE = Registry("T")
builtin = LANGUAGE.builtin
