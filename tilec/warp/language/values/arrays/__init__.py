"""Arrays inside a kernel. One is never a pointer if that can be helped, so that each access names its parameter.

array        a parameter, or a piece of one
indexed      a parameter that is seen through tables of indices
local        a thread's own, from `wp.zeros`
addressed    one at a run-time address, from a struct in memory or from `wp.array(ptr=...)`
chosen       one of several, picked at run time
slots        where a variable, or a field of one, keeps an array
"""

from tilec.warp.language.values.arrays.array import Array, Change, Span

__all__ = ["Array", "Change", "Span"]
