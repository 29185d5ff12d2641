# Two point masses on rods of unit length. The angles are measured from the downward vertical.
hamiltonian: >-
  (m2*p1**2 + (m1 + m2)*p2**2 - 2*m2*p1*p2*cos(q1 - q2)) / (2*m2*(m1 + m2*sin(q1 - q2)**2))
  - (m1 + m2)*g*cos(q1) - m2*g*cos(q2)
parameters: {m1: 0.2, m2: 0.1, g: 9.8}
starts: {q1: [-1, 1], q2: [-1, 1], p1: 0, p2: 0}
noise: 0.1
