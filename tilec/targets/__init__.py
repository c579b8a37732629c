"""The hardware, as tables. A pass asks for a property or a rate, and never for an architecture's name."""
