# `ssgp-bench fit`. Its other keys and their defaults are in ssgp_bench/cli/fit_command.py.
defaults:
  - system: null
  - model: ssgp_laplace
  - _self_
