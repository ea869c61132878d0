"""HTML pages for a run, a comparison and a node. Each is one file, with no scripts and no external resources."""
