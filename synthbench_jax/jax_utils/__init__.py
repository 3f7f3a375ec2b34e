"""Wrappers around JAX transformations, pytrees, devices and XLA."""
