description: A winding channel with no flow at its walls, a given inflow at the bottom and outflow at the top.
inputs: [x, y]
outputs: [u, v]
parameters:
  s: x - 3*sin(y) # runs from 0 to 2 across the channel
equations: ["diff(u, x) + diff(v, y) = 0"]
boundary:
  - "u = v = 0 on s = 0 or s = 2"
  - "u = 0 on y = -pi/2 or y = pi/2"
  - "v = 3/4*s*(2 - s) on y = -pi/2 or y = pi/2"
mean:
  u: 9/4*s*(2 - s)*cos(y)
  v: 3/4*s*(2 - s)
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 0
observations:
  - {at: {x: 1, y: 0}, values: {u: 0, v: -1}}
figure:
  ranges: {x: [-3.2, 5.2], y: [-pi/2, pi/2]}
  arrows: [u, v]
  region: ["s*(2 - s)"]
