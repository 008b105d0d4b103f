"""Routes. Each parses, calls one function, and answers."""
