"""Identify user-defined code and the values that it depends on."""
