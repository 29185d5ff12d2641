description: A flow without divergence that comes to rest on the curve y^2 = sin(x)^4.
inputs: [x, y]
outputs: [u, v]
equations: ["diff(u, x) + diff(v, y) = 0"]
boundary: ["u = v = 0 on y^2 = sin(x)^4"]
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 0
observations:
  - {at: {x: pi/2, y: 0}, values: {u: 0, v: 1}}
figure:
  ranges: {x: [0, pi], y: [-1.1, 1.1]}
  arrows: [u, v]
  region: ["sin(x)^4 - y^2"]
