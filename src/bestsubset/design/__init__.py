"""A table and the user's keywords -> terms, their columns and one set of rows: the CandidateSet."""
