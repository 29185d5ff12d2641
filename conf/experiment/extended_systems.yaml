# @package _global_
# Seven systems with other potentials, friction laws, inputs and sensors than the paper's. Each file sets its own cell.
defaults:
  - override /model:
      - ssgp
      - dsymoden
      - sindy
      - ssgp_shooting
      - rff_shooting
      - dsymoden_shooting
      - node_shooting
      - delan
      - ssgp_laplace
      - oracle

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      system: lennard_jones,kepler,mass_chain,drag_pendulum,forced_duffing,double_pendulum_angles,van_der_pol
