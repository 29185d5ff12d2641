"""What is on offer: terms, Gaussian parts and sensors, with their priors."""
