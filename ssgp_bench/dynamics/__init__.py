"""The state space, the terms of the equation of motion, observation models and units."""
