# The bond of a diatomic molecule in reduced units, at 15% to 60% of the dissociation energy.
# The mass of 12 gives small oscillations an angular frequency of 2.2, like the paper's systems.
hamiltonian: p**2/(2*m) + 4*epsilon*((sigma/q)**12 - (sigma/q)**6)
parameters: {m: 12, epsilon: 1, sigma: 1}
starts: {q: [1, 1.5], p: [-4, 4], energy: [-0.85, -0.4]}
noise: 0.02
friction: 0.5 # an amplitude decay rate of friction/(2 m) = 0.02
trajectories: 12
