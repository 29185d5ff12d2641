# Prograde elliptic orbits in the plane, of eccentricity up to 0.5. With friction they would reach the singularity.
hamiltonian: (p1**2 + p2**2)/2 - mu/sqrt(q1**2 + q2**2)
parameters: {mu: 1}
starts: {q1: [0.9, 1.2], q2: [-0.1, 0.1], p1: [-0.2, 0.2], p2: [0.85, 1.1]}
noise: 0.02
friction: 0
trajectories: 12
