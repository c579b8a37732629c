"""Warm starts: what one process has compiled, a later one finds on disk by everything that went into it.

    what the kernel read of Python  ->  its program's outline and digest      `programs.py`: the front end is not run
    that digest and the call        ->  the variant's entry and its CUDA      `plans.py`: no pass is run
    that CUDA                       ->  the cubin, or the emulator's library  `toolchain/`: no compiler is run

Each step stands alone, so a miss in one still leaves the later ones.

The first two keys include a digest of tilec's own code. A kernel whose reads can't be replayed, such as one that calls
plain Python, is evaluated again and starts at the second step, as TileLang's always do.
"""
