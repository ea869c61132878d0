"""Names and encodings that the ETL, training and serving must agree on: keys, dates, tables, columns and relations."""
