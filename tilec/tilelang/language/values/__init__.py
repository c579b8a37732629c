"""What a kernel computes with, and the trace of the program that is being evaluated."""
