"""A `Frame` evaluates one call of a function.

It is built up in layers, each in a file: expressions, displays, choices, joins, jumps, control and statements.
"""
