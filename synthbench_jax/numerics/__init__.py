"""Array algorithms with no knowledge of the domain."""
