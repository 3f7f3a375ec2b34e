"""Root finding on noisy curves, for the sample-size search."""
