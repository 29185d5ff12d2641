"""Systems given as formulas: the ground truth of generated data, and the hypotheses that users fit."""
