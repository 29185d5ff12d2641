"""Running planned fits on local workers or a cluster."""
