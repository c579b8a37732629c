"""What a kernel computes with, and how each such value comes apart into the IR's scalars and buffers.

elements      the types that an array or a tile can hold, and their parts
scalars       numbers; `composites` has vectors and matrices, `rotations` quaternions, and `structs` the user's records
places        one element in memory
arrays/       arrays of each kind; `descriptors` is for an array in a struct in memory
tiles         a tile, or a view of one
trace         the kernel that is being compiled
"""
