dsymoden:
  _target_: ssgp_bench.models.neural.symoden.DissipativeSymODEN
  width: 64
  steps: 2500
  learning_rate: 1.0e-2
  weight_decay: 0.0
  window: 1.0
  solver: rk4
  max_step: 0.125
  validate_every: 10
  _quick_: {width: 32, steps: 200}
