# `ssgp-bench constrain`. Its other keys and their defaults are in ssgp_bench/cli/constrain_command.py.
defaults:
  - problem: null
  - _self_

name: ${hydra:runtime.choices.problem}
