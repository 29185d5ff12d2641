# The spring pendulum of Ross and Heinonen (TMLR 2023): q1 is the spring's extension, and q2 its angle.
hamiltonian: (p1**2 + p2**2/(q1 + length)**2)/2 + k*q1**2/2 - g*(q1 + length)*cos(q2)
parameters: {length: 3, k: 10, g: 9.81}
starts: {q1: [-0.25, 0.25], q2: [-0.25, 0.25], p1: [-0.25, 0.25], p2: [-0.25, 0.25]}
protocol: hamiltonian_gp
noise: 0.22360679774997896 # relative: a variance of 0.05 times the signal's
friction: 0
trajectories: 8
freq: 6
duration: 6
