# @package _global_
# The 20 cells of the paper's grid at 5 Hz.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      system: pendulum,duffing
      friction: 0.05,0
      trajectories: 10,15,20,30,50
