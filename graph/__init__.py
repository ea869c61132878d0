"""Spark transforms that turn source rows into edges, top-N neighbor lists and node statistics."""
