"""The results of methods, and their performance measures."""
