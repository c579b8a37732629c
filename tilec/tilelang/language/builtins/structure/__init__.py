"""A program's skeleton: its declaration, launches, loops and annotations."""
