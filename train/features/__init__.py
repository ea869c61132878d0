"""Convert rows of samples to the tensors of a batch."""
