"""Records, and the tables derived from them."""
