"""The base class of all configurable objects, and its serialisation."""
