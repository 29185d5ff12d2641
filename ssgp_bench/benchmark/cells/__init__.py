"""The datasets that models are compared on."""
