#!/usr/bin/env bash
# Sets up .venv if needed, runs the tests that need a GPU, and prints the table of speed goals.
# Arguments go to the benchmark. With --rehearse, it runs at toy size on a CPU, without the tests.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$ROOT"
# shellcheck source=scripts/environment.sh
source scripts/environment.sh
use_environment test
# torchscale's own requirements would replace torch, and the benchmark needs none of them.
python -m pip install --quiet --no-deps torchscale einops >&2

status=0
if [[ " $* " != *" --rehearse "* ]]; then
  pytest --numprocesses auto --maxprocesses 8 --dist worksteal --device cuda || status=$?
fi
python -m benchmarks.gpu "$@"
python -m benchmarks.kernels
exit "$status"
