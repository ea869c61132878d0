"""Fit the vocabulary and train the network, in one process or several."""
