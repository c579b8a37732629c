"""When work runs, and what a program may ask about it: streams, graphs, timers, logs and the machine."""
