# Two point masses on massless rods. Only the angles, from the downward vertical, are observed.
mass:
  - ["(m1 + m2)*l1**2", "m2*l1*l2*cos(q1 - q2)"]
  - ["m2*l1*l2*cos(q1 - q2)", "m2*l2**2"]
potential: -(m1 + m2)*g*l1*cos(q1) - m2*g*l2*cos(q2)
parameters: {m1: 1, m2: 0.5, l1: 1, l2: 1, g: 9.81}
observed: [q1, q2]
starts: {q1: [-0.8, 0.8], q2: [-0.8, 0.8], v1: 0, v2: 0}
noise: 0.02
trajectories: 12
freq: 10 # the faster mode has a period of 1.3 s
