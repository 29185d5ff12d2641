"""Views of stored results: statistics, terminal tables, figures and the HTML report."""
