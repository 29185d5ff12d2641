"""Cells, planning, scoring, execution and the record store."""
