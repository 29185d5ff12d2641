description: A linear constraint without derivatives. Observing one output fixes the other.
inputs: [x]
outputs: [f1, f2]
equations: ["2*f1 - 3*f2 = 0"]
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 0
observations:
  - {at: {x: 0}, values: {f1: 3}}
figure:
  ranges: {x: [-3, 3]}
