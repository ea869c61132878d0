"""Features that the ETL and the served model compute with the same code."""
