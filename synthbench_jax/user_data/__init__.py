"""Apply corruptors to a user's arrays and DataFrames."""
