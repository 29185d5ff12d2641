# @package _global_
# What each part of ssgp_laplace is worth: its defaults, then with parts taken away.
defaults:
  - override /model: [ssgp_laplace]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      system: pendulum,duffing
      model.ssgp_laplace: >-
        {},
        {latent_starts: false},
        {latent_starts: false, window: 1},
        {window: 1},
        {window: 3},
        {symmetry: false},
        {kernel: [potential, kinetic, coupling]},
        {kernel: [potential, kinetic, coupling], symmetry: false},
        {kernel: [coupling], symmetry: false}
