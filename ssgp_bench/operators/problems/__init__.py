"""Parsing and validation of problem files."""
