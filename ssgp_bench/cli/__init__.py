"""The entry point, and one module per verb."""
