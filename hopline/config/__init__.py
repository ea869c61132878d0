"""The typed form of hopline.yaml, and its loader."""
