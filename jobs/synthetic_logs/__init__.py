"""Generators of the demo's logs."""
