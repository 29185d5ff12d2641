ssgp_shooting:
  _target_: ssgp_bench.models.shooting.gp_models.SSGPShooting
  spectral_points: 64 # for each degree of freedom
  steps: 40
  max_step: 0.125
  max_values: 20000
  _quick_: {spectral_points: 32, steps: 12}
