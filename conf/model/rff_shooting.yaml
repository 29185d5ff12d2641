rff_shooting:
  _target_: ssgp_bench.models.shooting.gp_models.RFFShooting
  spectral_points: 96 # for each degree of freedom, divided among the coordinates
  steps: 40
  max_step: 0.125
  max_values: 20000
  _quick_: {spectral_points: 48, steps: 12}
