sindy:
  _target_: ssgp_bench.models.sindy.SINDy
  degree: 3 # of the polynomials
  test_functions: 120 # on each trajectory
  # Validation chooses from the two lists.
  support: [1.2, 1.8] # the duration of a test function
  penalty: [0.75, 1.5, 3.0, 6.0, 12.0] # what a term must gain in its equation's log misfit, times the data's duration
  parsimony: 0.1 # what one more term in every equation must gain in log validation error
  _quick_: {test_functions: 40, support: [1.8], penalty: [3.0, 12.0]}
