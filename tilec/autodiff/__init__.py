"""Reverse-mode differentiation of the IR. A backward kernel replays the forward one, and then undoes it op by op.

    program.py      the parameters, workspaces and kernels of the result; start here
    normalise.py    one load or float operation to a statement
    activity.py     which values lie between an input and an output
    replay.py       forward code without its global writes, and the values that it can't recover
    sweep.py        forward over a block and back, by the rule that rules/ has for each op
    gradients.py    where gradients are kept, and how one is added to or consumed without a race
    coordinates.py  the arrays that a flat launch writes only at each thread's own place
    prune.py        drop what no gradient needs, and refuse if what is left can't be had
    checkpoints.py  tapes in global memory, for long loops
    zeros.py        write a gradient that is known to be zero, and don't add to it; seeds.py loads seeds early
    narrow.py       float32 sums for the gradients of 16-bit arrays
    tape/           the values that a launch overwrites, and the part of each array that it reaches

The rules save and replay whatever might be needed, and leave it to pruning to make the result small. They add to arrays
atomically, and leave it to the tiler to give each element an owner.

A recording knows a backward program by its `Derivation`, so what is emitted here is free to change. Those of release
0.1.0 know it by the ops that the rules alone make (`plain`): keep those where you can (`build/old_recordings.py`).
"""

from tilec.autodiff.program import differentiate, pull_back

__all__ = ["differentiate", "pull_back"]
