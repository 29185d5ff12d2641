description: Tangent fields without divergence, from two opposite vectors on the equator that point north.
inputs: [x, y, z]
outputs: [u, v, w]
equations:
  - "x*u + y*v + z*w = 0"
  - "diff(u, x) + diff(v, y) + diff(w, z) = 0"
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 0
observations:
  - {at: {x: [1, -1], y: 0, z: 0}, values: {u: 0, v: 0, w: 1}}
figure: {sphere: 1, arrows: [u, v, w]}
