# @package _global_
# The paper's 60 cells. The 5 Hz slice comes first, so that a partial run already fills its figures.
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      freq: 5,3,10
      system: pendulum,duffing
      friction: 0.05,0
      trajectories: 10,15,20,30,50
