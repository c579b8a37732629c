"""Shared memory's allocation, and the barriers and proxy fences that order accesses to it."""
