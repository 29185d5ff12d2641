# @package _global_
# Task 2 of Ross and Heinonen (TMLR 2023). Each system's file sets its cell, and the score is `normalised_rmse`.
defaults:
  - override /model: [ssgp, ssgp_shooting, dsymoden_shooting, ssgp_laplace, oracle]

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      system: hgp_pendulum,hgp_spring_pendulum,hgp_henon_heiles
