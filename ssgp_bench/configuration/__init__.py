"""Hydra's composition, the registry of config files, and formulas."""
