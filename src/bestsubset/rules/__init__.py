"""Which sets of terms are permitted: the rules, whether they can be met, and how many models do."""
