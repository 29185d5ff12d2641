description: The wave equation. The speed c is learned, and the band widens outside the data's domain of dependence.
inputs: [x, t]
outputs: [u]
parameters: [c]
equations: ["diff(u, t, 2) = c^2*diff(u, x, 2)"]
truth:
  c: 1.3
  u: exp(-4*(x + 1 - 1.3*t)^2) + 0.5*sin(3*(x + 1.3*t))
observations:
  - {at: {x: {from: -2, to: 2, points: 25}, t: {from: 0, to: 1, points: 6}}, noise: 0.01}
figure:
  ranges: {x: [-2, 2], t: [0, 2.5]}
