"""From a call to its launches: what is worked out once for a signature, and what is left for each call."""
