"""Build the stale partitions of the lake on Spark."""
