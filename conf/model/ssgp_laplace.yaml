ssgp_laplace:
  _target_: ssgp_bench.models.laplace.ssgp_laplace.SSGPLaplace
  kernel: [potential, kinetic, coupling, inertia, polynomial] # the parts that the evidence chooses among
  angles: [auto] # or radians, degrees or none, for all positions or for each
  symmetry: true # whether it may choose an H that is even about some centre
  latent_starts: true
  window: .inf # the longest segment
  step_angle: 0.3 # the longest solver step, in radians of the fastest oscillation
  steps: 25 # of Gauss–Newton, at most, in the last stage
