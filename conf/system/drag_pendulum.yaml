# A pendulum of 2.5 m with air drag and dry friction at the pivot, and no viscous friction.
potential: g/length*(1 - cos(q))
dissipation: drag*v*abs(v) + dry*tanh(v/0.01)
parameters: {g: 9.81, length: 2.5, drag: 0.05, dry: 0.1}
starts: {energy: [1, 5]}
noise: 0.05
friction: 0
trajectories: 12
