# One array task for each cell, with a worker on each of its cores. Needs the extra `slurm`.
defaults:
  - submitit_slurm

cpus_per_task: 2
mem_gb: 4
timeout_min: 120
array_parallelism: 60
