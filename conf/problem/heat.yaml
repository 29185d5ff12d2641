description: The heat equation. The diffusivity D is learned from noisy data up to t = 1, and the rest is a forecast.
inputs: [x, t]
outputs: [u]
parameters: [D]
equations: ["diff(u, t) = D*diff(u, x, 2)"]
truth:
  D: 0.15
  u: exp(-(x - 0.3)^2/(0.2 + 0.6*t))/sqrt(1 + 3*t) - 0.6*exp(-(x + 0.8)^2/(0.1 + 0.6*t))/sqrt(1 + 6*t)
observations:
  - {at: {x: {from: -2, to: 2, points: 25}, t: {from: 0, to: 1, points: 6}}, noise: 0.01}
figure:
  ranges: {x: [-2, 2], t: [0, 2]}
