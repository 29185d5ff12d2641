"""Exact algebra of operator matrices."""
