"""The DataFrames and tables of a study."""
