#!/bin/bash
# One batch on one node, with a worker on each allocated core.
# Export VLM_RESCORE_RUNS_ROOT and VLM_RESCORE_DATASET_ROOT, then: sbatch rescore.sbatch [flags of `run`]
#SBATCH --job-name=vlm-rescore
#SBATCH --cpus-per-task=16
#SBATCH --mem-per-cpu=3G
#SBATCH --time=01:00:00
#SBATCH --dependency=singleton

exec vlm-rescore run "$@"
