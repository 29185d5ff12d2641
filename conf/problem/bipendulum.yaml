description: Two pendulums of different lengths hang from a rod whose acceleration is u.
inputs: [t]
outputs: [f1, f2, u]
parameters:
  g: 9.81
  l1: 1
  l2: 2
  h: sin(3*t) / (10*(t + 1)) # only for the truth
equations:
  - "diff(f1, t, 2) + g/l1*f1 = u/l1"
  - "diff(f2, t, 2) + g/l2*f2 = u/l2"
truth:
  f1: (diff(h, t, 2) + g/l2*h) / l1
  f2: (diff(h, t, 2) + g/l1*h) / l2
  u: diff(h, t, 4) + (g/l1 + g/l2)*diff(h, t, 2) + g^2/(l1*l2)*h
observations:
  - {at: {t: {from: 1, to: 6, points: 25}}, noise: 0.012}
