"""Covariances whose samples solve a problem's equations."""
