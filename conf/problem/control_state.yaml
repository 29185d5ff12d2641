description: The same control system in reverse. The state x is prescribed, and the input u is constructed.
inputs: [t]
outputs: [x, u]
equations: ["diff(x, t) = t^3 * u"]
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 1.0e-4
observations:
  - {at: {t: 1}, values: {x: 1}}
  - {at: {t: {from: 2, to: 5, points: 31}}, values: {x: 0}}
