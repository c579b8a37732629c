"""What a kernel computes with, and how each such value comes apart into the IR's scalars and buffers.

elements      the types that an array or a tile can hold, and their parts
scalars       numbers; `composites` has vectors, matrices and quaternions, and `structs` the user's records
places        one element in memory
arrays        an array parameter, or a piece of one
tiles         a tile, or a view of one
trace         the kernel that is being compiled
"""
