"""The built-in families of true functions, each with its DGP class in a module of its name."""
