"""Index the days in each source file, and write the stale days to the lake."""
