"""Compile programs, and run them on every core and device within the memory limit."""
