"""Compiled vector fields and their derivatives."""
