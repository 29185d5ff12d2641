description: Laplace's equation. The potential of a charge outside the square, from 49 noisy values.
inputs: [x, y]
outputs: [u]
equations: ["diff(u, x, 2) + diff(u, y, 2) = 0"]
truth:
  u: log((x - 2)^2 + (y - 0.5)^2) + x*y
observations:
  - {at: {x: {from: -1, to: 1, points: 7}, y: {from: -1, to: 1, points: 7}}, noise: 0.01}
