"""From tile ops to what one thread does. `threads.py` drives the rest."""
