"""Read samples and node attributes from the lake."""
