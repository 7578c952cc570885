"""For the Pyomo route: proved intervals for coefficients, fixed terms and cuts."""
