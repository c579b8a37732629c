"""From what TileLang lets threads and blocks do by hand to roles, pinned layouts and structured control flow."""
