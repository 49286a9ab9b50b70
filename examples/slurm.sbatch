#!/usr/bin/env bash
#SBATCH --job-name=deepnet
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=48:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

# From the checkout, on a file system that all nodes share:
#   sbatch examples/slurm.sbatch wmt17_en_de LAYERS=100
set -euo pipefail

# Slurm requeues a preempted job by itself, but not one that runs out of time.
trap 'scontrol requeue "$SLURM_JOB_ID" && exit' USR1
# bash runs a trap at once only while it is in `wait`.
step() { "$@" & wait $!; }

cluster=()
if ((SLURM_JOB_NUM_NODES > 1)); then
  first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
  cluster=(NODES="$SLURM_JOB_NUM_NODES" MASTER="$first_node:$((20000 + SLURM_JOB_ID % 10000))")
fi

step scripts/recipe.sh "$1" download prepare grow distill "${@:2}"
# srun does not inherit --cpus-per-task from sbatch. Each node expands its own rank.
# shellcheck disable=SC2016
step srun --cpus-per-task "$SLURM_CPUS_PER_TASK" --kill-on-bad-exit \
  bash -c 'scripts/recipe.sh "$1" train NODE_RANK="$SLURM_NODEID" "${@:2}"' - \
  "$1" "${cluster[@]}" "${@:2}"
step scripts/recipe.sh "$1" average translate score "${@:2}"
