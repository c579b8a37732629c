"""The compilers that tilec drives, and the cache of what they make."""
