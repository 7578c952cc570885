"""How terms become the columns of a model matrix, for the fitted rows and for new ones."""
