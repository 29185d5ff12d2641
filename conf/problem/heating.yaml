description: Two bodies exchange heat, and u heats the first. The rates a and b are learned from noisy data.
inputs: [t]
outputs: [f1, f2, u]
parameters: [a, b]
equations:
  - "diff(f1, t) = -a*(f1 - f2) + u"
  - "diff(f2, t) = -b*(f2 - f1)"
truth:
  a: 3
  b: 1
  f1: exp(-t/10) * (0.5*cos(t/2) + 0.9*sin(t/2))
  f2: exp(-t/10) * sin(t/2)
  u: exp(-t/10) * (1.9*cos(t/2) - 0.64*sin(t/2))
observations:
  - {at: {t: {from: -5, to: 5, points: 25}}, noise: 0.02} # 1% of the peak
