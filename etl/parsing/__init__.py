"""Parse raw DataFrames into validated rows."""
