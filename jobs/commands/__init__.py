"""One module for each command, which returns its typed result."""
