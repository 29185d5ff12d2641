# Six unit masses between two walls: the Fermi–Pasta–Ulam–Tsingou β chain.
hamiltonian: >-
  (p1**2 + p2**2 + p3**2 + p4**2 + p5**2 + p6**2)/2
  + k*(q1**2 + (q2 - q1)**2 + (q3 - q2)**2 + (q4 - q3)**2 + (q5 - q4)**2 + (q6 - q5)**2 + q6**2)/2
  + beta*(q1**4 + (q2 - q1)**4 + (q3 - q2)**4 + (q4 - q3)**4 + (q5 - q4)**4 + (q6 - q5)**4 + q6**4)/4
parameters: {k: 1, beta: 1}
starts: {radius: [0.8, 1.4]}
noise: 0.02
trajectories: 12
