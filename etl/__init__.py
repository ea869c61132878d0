"""The Spark ETL: the session, source readers, row validation, the Delta lake, and sample generation."""
