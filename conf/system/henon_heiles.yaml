hamiltonian: (p1**2 + p2**2 + q1**2 + q2**2)/2 + q1**2*q2 - q2**3/3
starts: {energy: [0.04, 0.12]}
noise: 0.02
