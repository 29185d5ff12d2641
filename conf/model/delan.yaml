delan:
  _target_: ssgp_bench.models.torch_modules.delan.DeLaN
  width: 12 # of the mass matrix's and of the potential's network, times √(degrees of freedom)
  training: auto # or gauss_newton, adam, paper
  device: cpu
  steps: 48 # of Gauss–Newton
  epochs: 1000 # of Adam
  learning_rate: 1.0e-2
  window: 1.0
  max_step: 0.125
  max_values: 20000
  _quick_: {width: 8, steps: 12, epochs: 100}
