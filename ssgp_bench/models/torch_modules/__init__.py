"""Models that a `torch.nn.Module` defines."""
