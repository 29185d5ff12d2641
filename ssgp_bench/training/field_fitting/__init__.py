"""Training of any weight-parameterised field by multiple shooting, with a prior on its weights."""
