description: A time-dependent control system. The input u is given, and the state x follows.
inputs: [t]
outputs: [x, u]
equations: ["diff(x, t) = t^3 * u"]
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 1.0e-5
truth:
  x: log((t^4 + 1)/2) / 4
  u: 1/(t^4 + 1)
observations:
  - {at: {t: 1}, values: {x: 0}}
  - {at: {t: {from: 1, to: 5, points: 41}}, values: {u: 1/(t^4 + 1)}}
