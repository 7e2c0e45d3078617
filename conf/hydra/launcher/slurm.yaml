# One Slurm job for each job of a sweep. cache_dir and output_dir must be on a shared disk.
defaults:
  - submitit_slurm

timeout_min: 120
cpus_per_task: 4
mem_gb: 8
partition: null
gres: null # gpu:1 for a GPU each
array_parallelism: 32
