# Copy to ~/.config/dask/jobqueue.yaml for `vlm-rescore run --dask slurm --workers JOBS`.
jobqueue:
  slurm:
    queue: cpu
    cores: 8
    processes: 8 # as many as cores: scoring is done by processes, one thread each
    memory: 32GB # 4 GB a process: parsing a Sherlock key takes 2, and Dask pauses a worker at 80% of its share
    walltime: "00:30:00" # a job that reaches it is replaced
    # shared-temp-directory: ... # for the TLS keys, if the nodes do not share your home folder
