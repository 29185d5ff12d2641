hamiltonian: p**2/2 + alpha*q**2/2 + beta*q**4/4
parameters: {alpha: -1, beta: 1} # a double well
starts: {q: [-3, 3], p: [-3, 3], energy: [0.5, 2.0]}
noise: 0.1
printed: # eq. 20
  parameters: {alpha: 1, beta: 1}
  starts: {energy: [0.5, 1.5]}
  noise: 0.31622776601683794 # variance 0.1
