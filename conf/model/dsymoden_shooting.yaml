dsymoden_shooting:
  _target_: ssgp_bench.models.shooting.network_models.DissipativeSymODENShooting
  width: 16 # times the square root of the number of degrees of freedom
  depth: 1
  activation: [silu, sin] # chosen on validation
  steps: 80
  max_step: 0.125
  max_values: 20000
  _quick_: {activation: [silu], steps: 20}
