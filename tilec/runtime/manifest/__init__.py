"""What a manifest means, for the build that writes it and the loaders that read it."""
