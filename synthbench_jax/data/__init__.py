"""The containers that a DGP returns."""
