"""The conditions, methods and stopping rule that a study requests."""
