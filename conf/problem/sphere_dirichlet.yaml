description: Tangent fields without divergence that vanish on the equator, from one vector at the north pole.
inputs: [x, y, z]
outputs: [u, v, w]
equations:
  - "x*u + y*v + z*w = 0"
  - "diff(u, x) + diff(v, y) + diff(w, z) = 0"
boundary: ["u = v = w = 0 on z = 0"]
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 0
observations:
  - {at: {x: 0, y: 0, z: 1}, values: {u: 1, v: 0, w: 0}}
figure: {sphere: 1, arrows: [u, v, w]}
