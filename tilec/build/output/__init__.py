"""What a build leaves on the disk: the package, in place of the last one, and the rules for make."""
