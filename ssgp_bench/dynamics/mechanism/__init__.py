"""The compiled field of a sum of terms, with its Jacobians and its rollouts."""
