#!/usr/bin/env bash
# The study of docs/results.md. Run it again to resume. With RECORD=experiments/study/runs.csv it
# takes the published runs as done, and trains only those that are missing there. DEVICE=cuda
# trains on a GPU.
if [[ -n ${RECORD:-} && ! -f $RECORD ]]; then
  echo "error: RECORD=$RECORD is not a file; leave RECORD out to train every run" >&2
  exit 1
fi
# shellcheck source=experiments/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

deepnet run "$ROOT/experiments/study/corpus.yaml" download prepare --dir "$OUT/tatoeba_en_de" >&2
PYTHONPATH=$ROOT python -m experiments.study "$OUT" --jobs "$JOBS" --device "${DEVICE:-cpu}" \
  --record "${RECORD:-$OUT/study/runs.csv}"
