description: A rod with both ends held at 0 and a given initial temperature. The problem is well posed and needs no data.
inputs: [x, t]
outputs: [u]
equations: ["diff(u, t) = diff(u, x, 2)"]
boundary:
  - "u = 0 on x = 0 or x = 1"
  - "u = sin(pi*x) + sin(4*pi*x)/2 on t = 0"
truth:
  u: sin(pi*x)*exp(-pi^2*t) + sin(4*pi*x)*exp(-16*pi^2*t)/2
figure:
  ranges: {x: [0, 1], t: [0, 0.05]}
