"""Selection and statistics of the records in a report."""
