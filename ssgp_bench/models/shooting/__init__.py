"""The fields of the paper's models, trained by multiple shooting with latent states."""
