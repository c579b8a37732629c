"""Reverse-mode differentiation of the IR. A backward kernel replays the forward one, and then undoes it op by op.

    program.py      the parameters, workspaces and kernels of the result; start here
    normalise.py    one load or float operation to a statement
    activity.py     which values lie between an input and an output
    replay.py       forward code without its global writes, and the values that it can't recover
    sweep.py        forward over a block and back, by the rule that rules/ has for each op
    gradients.py    where gradients are kept, and how one is added to or consumed without a race
    prune.py        drop what no gradient needs, and refuse if what is left can't be had
    narrow.py       float32 sums for the gradients of 16-bit arrays; interchange.py avoids them for a GEMM
    tape/           the values that a launch overwrites, and the part of each array that it reaches

The rules save and replay whatever might be needed, and leave it to pruning to make the result small.

A recording finds a backward kernel by the digest of what is derived here. So a change to that IR, even to a variable's
name or to an atomic that could be a store, loses the kernel for recordings that exist. Improve it in a later pass.
"""

from tilec.autodiff.program import differentiate, pull_back

__all__ = ["differentiate", "pull_back"]
