"""Turn a validated dataset request into arrays."""
