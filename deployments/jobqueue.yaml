# Copy to ~/.config/dask/jobqueue.yaml for `vlm-rescore run --dask slurm --workers JOBS`.
jobqueue:
  slurm:
    queue: cpu
    cores: 8
    processes: 8 # as many as cores: scoring is done by processes, one thread each
    memory: 16GB
    walltime: "00:30:00"
