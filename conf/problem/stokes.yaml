description: Stokes flow. Noisy velocities and one pressure reading determine the whole pressure field.
inputs: [x, y]
outputs: [u, v, p]
parameters:
  psi: y*sin(2*x)*exp(-2*y) # the stream function; only for the truth
equations:
  - "diff(u, x, 2) + diff(u, y, 2) = diff(p, x)"
  - "diff(v, x, 2) + diff(v, y, 2) = diff(p, y)"
  - "diff(u, x) + diff(v, y) = 0"
truth:
  u: diff(psi, y)
  v: -diff(psi, x)
  p: -4*cos(2*x)*exp(-2*y)
observations:
  - at: {x: {from: -1.5, to: 1.5, points: 10}, y: {from: 0, to: 1.5, points: 6}}
    values: {u: "diff(psi, y)", v: "-diff(psi, x)"}
    noise: 0.005
  - {at: {x: 0, y: 1.5}, values: {p: -4*exp(-3)}}
figure:
  arrows: [u, v]
