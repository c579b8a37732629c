"""`wp.Tape`, and what it must know of every write to an array."""
