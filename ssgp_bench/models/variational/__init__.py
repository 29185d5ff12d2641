"""Random Fourier feature models with variational inference."""
