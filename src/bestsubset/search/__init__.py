"""What every solver shares: the problem, the goal, the deadline, the incumbents and the outcome."""
