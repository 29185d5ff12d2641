sympgpr:
  _target_: ssgp_bench.models.sympgpr.SympGPR
  tuning_values: 500 # the marginal likelihood is maximised on a random subset of so many slope values
  max_values: 2000 # and the posterior is conditioned on up to so many
  steps: 40
  _quick_: {tuning_values: 120, max_values: 240, steps: 15}
