# A hardening spring, driven by a measured force of two tones around its resonance that differ between trajectories.
potential: alpha*q**2/2 + beta*q**4/4
force: gain*u
parameters: {alpha: 1, beta: 0.5, gain: 1}
input: 0.5*cos(omega1*t + phase1) + 0.5*cos(omega2*t + phase2)
input_parameters: {omega1: [0.5, 1.25], omega2: [1.25, 2.5], phase1: [0, 6.2832], phase2: [0, 6.2832]}
starts: {q: [-1, 1], v: [-1, 1]}
noise: 0.05
friction: 0.1
trajectories: 12
