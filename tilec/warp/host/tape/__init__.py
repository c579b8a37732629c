"""`wp.Tape`, and what it must know of every write to an array.

spans, regions        strided sets of bytes, and the few things that a tape does to them
uses                  the regions that a write reaches
steps, launch_steps   one write, and its backward pass
sums                  float32 for the gradients of 16-bit arrays
recorder              a tape's steps, and what their backward passes need, saved just before it is overwritten
seeds                 keeps one backward pass from propagating what another left
writes                tells the tapes of every write
tape                  `wp.Tape`, and its backward pass
"""
