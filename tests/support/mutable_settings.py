"""A user-defined module whose attribute a test changes between calls."""

effect = 0.0
