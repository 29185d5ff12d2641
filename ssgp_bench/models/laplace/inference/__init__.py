"""Gauss–Newton optimisation, and the choice of a structure by the Laplace evidence."""
