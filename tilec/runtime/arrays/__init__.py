"""Reading an array whoever made it, and what a launch owes to its library."""
