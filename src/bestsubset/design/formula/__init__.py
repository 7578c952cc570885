"""R formulas, read into terms and never run."""
