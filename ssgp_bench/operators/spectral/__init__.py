"""Priors on exponential solutions, for constant-coefficient systems that have no parametrisation."""
