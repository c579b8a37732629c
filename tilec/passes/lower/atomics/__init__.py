"""Fewer and wider accesses, in place of atomics on neighbouring elements."""
