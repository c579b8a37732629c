"""Delete every hint, to show that no result depends on one: from each program as it is made, and after each pass."""

import contextlib
import contextvars
import functools
from unittest import mock

from tilec import ir, pipeline
from tilec.tiling import choose

LABELS = {choose.ADDED, choose.DESCRIBED}  # for the manifest and the report
kept = contextvars.ContextVar("hints_kept", default=True)  # each program of a batch has a thread, and so its own
PASSES = {name: getattr(pipeline, name) for name in ("CANONICAL", "LAYOUT", "PLACEMENT", "LOWERING")}


def without_hints(tree):
    def bare(node):
        if not (isinstance(node, ir.Op | ir.Kernel) and node.annotations):
            return node
        return node.replace(annotations={name: node.annotations[name] for name in LABELS & node.annotations.keys()})

    return tree if kept.get() else ir.rewrite(tree, bare)


def _bare_program(program):
    object.__setattr__(program, "kernels", without_hints(program.kernels))


def _bare_pass(step):
    return functools.wraps(step)(lambda *arguments: without_hints(step(*arguments)))


@contextlib.contextmanager
def deletable():
    """Within this, the compiler loses its hints wherever `kept` is false."""
    with (
        mock.patch.object(ir.Program, "__post_init__", _bare_program),
        mock.patch.multiple(pipeline, **{name: [*map(_bare_pass, steps)] for name, steps in PASSES.items()}),
    ):
        yield
