"""Daily aggregates of the logs, and the counters, similar items and embeddings of a window of them."""
