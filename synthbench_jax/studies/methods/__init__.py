"""Call a user's JAX method or host method."""
