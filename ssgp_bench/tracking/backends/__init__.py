"""Access to MLflow stores: the output directory's own through SQLite, and any other through MLflow's client."""
