"""Hyperparameter training and conditioning."""
