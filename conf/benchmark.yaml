# The benchmark's settings. docs/configuration.md explains each.
defaults:
  - _self_
  - system: pendulum
  - model:
      - ssgp
      - rff
      - hnn
      - dhnn
      - node
      - symoden
      - dsymoden
      - sympgpr
      - ssgp_shooting
      - rff_shooting
      - dsymoden_shooting
      - node_shooting
      - ssgp_laplace
      - oracle
  - experiment: null

# A system's file may give other defaults for these.
protocol: ${oc.select:system.protocol,released}
friction: ${oc.select:system.friction,0.05}
trajectories: ${oc.select:system.trajectories,20}
freq: ${oc.select:system.freq,5}
noise: null # the system's

data: null # a file, directory, glob or list of recordings, in place of a simulated system
test_data: null # recordings to score on, in place of a held-out part of `data`
columns: {}
dissipative: true

solver: null # these two set that setting in every model that has it
window: null
budget: full
resamplings: 5
seed: 0

jobs: null # the cores available
time_limit: 1800 # seconds for one fit
force: false
dry_run: false
output_dir: outputs
tracking_uri: null # MLFLOW_TRACKING_URI, or else <output_dir>/mlflow.db

hydra: # only a launcher writes here
  sweep:
    dir: ${output_dir}/launches/${now:%Y-%m-%d_%H-%M-%S}
