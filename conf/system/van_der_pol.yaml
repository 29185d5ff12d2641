# A self-excited oscillator: the damping is negative for |q| < 1, and every orbit tends to one limit cycle.
potential: k*q**2/2
dissipation: mu*(q**2 - 1)*v
parameters: {k: 1, mu: 1}
starts: {q: [-2.5, 2.5], v: [-2.5, 2.5]}
noise: 0.05
friction: 0
trajectories: 12
