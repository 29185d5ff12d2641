"""Neural network baselines."""
