"""Store a study's results, and resume from them."""
