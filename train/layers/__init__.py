"""Neural network layers that heads and encoders share."""
