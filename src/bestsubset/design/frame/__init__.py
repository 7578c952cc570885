"""The columns of a table, read as numbers or factors, and the rows that all models share."""
