"""Trajectories: their container, the generator, splits and the file reader."""
