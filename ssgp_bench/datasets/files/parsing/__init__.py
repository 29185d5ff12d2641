"""From the bytes of a file to columns of cells, and from cells to numbers and times."""
