"""`hopline init`: infer a first configuration from a user's files. Every inferred setting is written to the file."""
