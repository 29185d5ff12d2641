"""What `fit` and `predict` do: diagnostics and forecasts."""
