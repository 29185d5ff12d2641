"""MLflow as a view of the records: logging and the dashboard."""
