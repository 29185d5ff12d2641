"""Training procedures that work with any vector field."""
