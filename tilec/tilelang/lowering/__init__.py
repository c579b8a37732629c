"""From a function to an `ir.Program`: `program` evaluates it, and the rest put what it said as the IR wants it."""
