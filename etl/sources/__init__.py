"""List the files of a source, and read them as raw DataFrames."""
