"""What a tape needs beyond a backward kernel: the values that a launch overwrites, and where it reaches."""
