"""Integrators, and the compiled fields that they differentiate through."""
