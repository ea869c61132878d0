"""Encoders convert a batch to the embeddings and dense features that a head reads."""
