description: Maxwell's equations. A current along z at the origin induces a magnetic field around it.
inputs: [x, y, z, t]
outputs: [Ex, Ey, Ez, Bx, By, Bz, Jx, Jy, Jz, rho]
equations:
  - "diff(Ez, y) - diff(Ey, z) = -diff(Bx, t)"
  - "diff(Ex, z) - diff(Ez, x) = -diff(By, t)"
  - "diff(Ey, x) - diff(Ex, y) = -diff(Bz, t)"
  - "diff(Bx, x) + diff(By, y) + diff(Bz, z) = 0"
  - "diff(Bz, y) - diff(By, z) = diff(Ex, t) + Jx"
  - "diff(Bx, z) - diff(Bz, x) = diff(Ey, t) + Jy"
  - "diff(By, x) - diff(Bx, y) = diff(Ez, t) + Jz"
  - "diff(Ex, x) + diff(Ey, y) + diff(Ez, z) = rho"
kernel: squared_exponential(lengthscale=1, variance=1)
noise: 0
observations:
  - {at: {x: 0, y: 0, z: 0, t: 0}, values: {Jx: 0, Jy: 0, Jz: 1, rho: 0}}
figure:
  ranges: {x: [-3, 3], y: [-3, 3], z: 0, t: 0}
  arrows: [Bx, By]
