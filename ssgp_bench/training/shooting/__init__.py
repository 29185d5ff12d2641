"""Multiple shooting with a latent state at every step, for any field, sensors and noise model."""
