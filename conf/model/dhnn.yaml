dhnn:
  _target_: ssgp_bench.models.neural.dhnn.DHNN
  width: 64
  steps: 2000
  batch: 128
  learning_rate: 3.0e-3
  weight_decay: 0.0
  max_step: 0.125
  validate_every: 10
  _quick_: {width: 32, steps: 300}
