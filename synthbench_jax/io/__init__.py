"""File formats. Each writes and reads NumPy arrays together with a metadata dict."""
