"""Text, plots and HTML, of results. Only the types of results are imported here."""
