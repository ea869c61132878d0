"""The network, the ranker that scores rows with it, and the saved form of a model."""
