"""Decide what each partition is built from, and so which are stale. Nothing here needs Spark."""
