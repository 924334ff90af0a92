"""Event tables in, one row for each decision out."""
