"""Missing predictors: each gap gets the value expected from the rest of its row."""
