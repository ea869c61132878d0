"""Build the rows of `samples` from requests, histories and the graph."""
