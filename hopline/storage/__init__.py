"""File systems, locks, Delta snapshots and memory-mapped tables. Nothing here needs Spark."""
