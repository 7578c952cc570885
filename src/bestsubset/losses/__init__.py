"""What is minimised: the losses, ridge and limits on coefficients, and the criteria."""
