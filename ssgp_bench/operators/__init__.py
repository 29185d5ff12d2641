"""Gaussian processes that obey linear operator equations."""
