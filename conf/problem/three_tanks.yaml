description: Two pumps fill three tanks. The system is not controllable, because f1 - f2 + f3 cannot change.
inputs: [t]
outputs: [f1, f2, f3, u1, u2]
equations:
  - "diff(f1, t) = u1"
  - "diff(f2, t) = u1 + u2"
  - "diff(f3, t) = u2"
truth:
  f1: exp(-t/2)
  f2: exp(-t/4)
  f3: exp(-t/4) - exp(-t/2)
  u1: -exp(-t/2)/2
  u2: exp(-t/2)/2 - exp(-t/4)/4
observations:
  - {at: {t: {from: 1, to: 6, points: 25}}, noise: 0.08}
