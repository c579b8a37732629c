"""From a Python function to a `Program`.

programs     parameters, and the grid for each form of launch
block_size   a smaller block for a kernel whose library routines ask for one
chosen_views checks the names that hold copies of tiles, and `copied_states` the states that functions have drawn from
lanes        tile ops that meet a thread's own values
presence     a flat launch's tile ops, which not all threads may reach: `variation` finds the values that differ between
             threads, `agreement` compares those that must not, `provenance` finds the tiles that may have gaps,
             and `masking` and `masked_gradients` leave the gaps out
"""
