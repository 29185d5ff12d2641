# The pendulum of Ross and Heinonen (TMLR 2023).
hamiltonian: p**2/2 + g*(1 - cos(q))
parameters: {g: 9.81}
starts: {q: [-1, 1], p: [-1, 1]}
protocol: hamiltonian_gp
noise: 0.22360679774997896 # relative: a variance of 0.05 times the signal's
friction: 0
trajectories: 8
freq: 8
duration: 4
