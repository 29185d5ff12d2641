"""ODE integrators."""
