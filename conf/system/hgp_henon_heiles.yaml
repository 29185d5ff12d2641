# The Hénon–Heiles system of Ross and Heinonen (TMLR 2023), below the escape energy 1/(6 mu²).
hamiltonian: (q1**2 + q2**2 + p1**2 + p2**2)/2 + mu*(q1**2*q2 - q2**3/3)
parameters: {mu: 0.8}
starts: {q1: [-1, 1], q2: [-1, 1], p1: [-1, 1], p2: [-1, 1], energy: [0, 0.2604166666666666]}
protocol: hamiltonian_gp
noise: 0.22360679774997896 # relative: a variance of 0.05 times the signal's
friction: 0
trajectories: 8
freq: 4
duration: 12
