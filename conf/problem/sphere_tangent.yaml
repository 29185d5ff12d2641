description: Fields tangent to spheres, from four vectors on the equator that point north and south in turn.
inputs: [x, y, z]
outputs: [u, v, w]
equations: ["x*u + y*v + z*w = 0"]
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 0
observations:
  - {at: {x: [1, -1, 0, 0], y: [0, 0, 1, -1], z: 0}, values: {u: 0, v: 0, w: [1, 1, -1, -1]}}
figure: {sphere: 1, arrows: [u, v, w]}
