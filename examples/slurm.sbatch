#!/usr/bin/env bash
#SBATCH --job-name=deepnet
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=48:00:00
#SBATCH --requeue

# Run from the checkout, on a file system that all nodes share:
#   sbatch examples/slurm.sbatch wmt17_en_de LAYERS=100
# A requeued job skips the finished stages and resumes training.
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
scripts/recipe.sh "$1" download prepare "${@:2}"
# shellcheck disable=SC2016 # Each node expands its own rank.
srun bash -c 'scripts/recipe.sh "$1" train NODE_RANK="$SLURM_NODEID" "${@:2}"' - \
  "$1" NODES="$SLURM_JOB_NUM_NODES" MASTER="$first_node:29500" "${@:2}"
scripts/recipe.sh "$1" average generate score "${@:2}"
