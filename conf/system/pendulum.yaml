hamiltonian: a*(1 - cos(q)) + b*p**2
parameters: {a: 3, b: 1}
starts: {radius: [1.3, 2.3]}
noise: 0.1
printed: # eq. 19
  parameters: {a: 6, b: 0.5}
  starts: {energy: [1.3, 2.3]}
  noise: 0.31622776601683794 # variance 0.1
