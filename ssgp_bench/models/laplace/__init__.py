"""`ssgp_laplace`: Gauss–Newton on whole trajectories, with a Laplace posterior and evidence."""
