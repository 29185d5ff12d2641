rff:
  _target_: ssgp_bench.models.variational.rff.RFF
  spectral_points: [100, 250, 500] # M, chosen on validation
  epochs: 10000
  learning_rate: 1.0e-3
  weight_samples: 100 # L
  window: 1.0
  solver: rk4
  max_step: 0.125
  validate_every: 10
  _quick_: {spectral_points: [100], epochs: 2000}
