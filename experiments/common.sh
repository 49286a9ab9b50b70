# shellcheck shell=bash
# The set-up and the model that the experiments share. Each writes under runs/experiments, or under
# the folder that is its argument.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
OUT=${1:-runs/experiments}
if ! command -v deepnet >/dev/null; then
  # shellcheck source=scripts/environment.sh
  source "$ROOT/scripts/environment.sh"
  use_environment ""
fi

deepnet run multi30k_18_18 download prepare --dir "$OUT/multi30k" >&2
# shellcheck disable=SC2034
{
  DATA=$OUT/multi30k/data
  JOBS=${JOBS:-$(getconf _NPROCESSORS_ONLN)}
  WIDTH=(--encoder-embed-dim 64 --encoder-ffn-embed-dim 128)
  WIDTH+=(--encoder-attention-heads 2 --decoder-attention-heads 2 --dropout 0)
  ADAM=(--optimizer deepnet_adam --adam-betas "(0.9,0.98)" --lr-scheduler inverse_sqrt)
  ADAM+=(--warmup-init-lr 1e-7 --lr 2e-3 --warmup-updates 800 --clip-norm 1)
  TRANSLATION=("${WIDTH[@]}" "${ADAM[@]}" --criterion deepnet_cross_entropy --label-smoothing 0.1)
  TRANSLATION+=(--max-tokens 512 --max-tokens-valid 2048 --num-workers 0 --log-format simple)
  LENGTH=(--max-update 1000 --validate-interval-updates 200 --save-interval-updates 400)
  GENTLE="gentle=--lr 7e-4"
  HARSH="harsh=--lr 3e-3 --warmup-updates 200 --clip-norm 0"
}

# A collapsed model loops until the length cap, so a low one saves most of the time.
capped_compare() { deepnet compare --max-len-a 2 --max-len-b 10 --cpu --fastest-cpu-path "$@"; }
