#!/usr/bin/env bash
# The runs and probes behind docs/reference/diagnostics.md. Run comparison.sh first.
# shellcheck source=experiments/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

deepnet run tatoeba_zh_en download prepare --dir "$OUT/tatoeba" >&2
TATOEBA=("$OUT/tatoeba/data" "${TRANSLATION[@]}" --share-decoder-input-output-embed)
MULTI30K=("$DATA" "${TRANSLATION[@]}" --share-all-embeddings)

compare() {
  capped_compare "${TATOEBA[@]}" "${LENGTH[@]}" --out "$OUT/calibration" --jobs "$JOBS" "$@"
}
compare --methods postnorm deepnorm --depths 6 18 >/dev/null
compare --methods deepnorm --depths 18 --recipes "$HARSH"

probe() {
  local out=$OUT/probes/$1
  [[ -f $out/updates.png ]] || deepnet probe "${@:2}" --out "$out"
}
MAIN=(transformer_{postnorm,prenorm,dlcl_prenorm,deepnorm})
probe tatoeba "${TATOEBA[@]}" --archs transformer_{postnorm,deepnorm} --depths 6 18
probe tatoeba_harsh "${TATOEBA[@]}" --archs transformer_deepnorm --depths 18 --recipes "$HARSH"
probe recipes "${MULTI30K[@]}" --archs "${MAIN[@]}" --depths 18 --recipes default= "$HARSH" "$GENTLE"
probe depths "${MULTI30K[@]}" --archs "${MAIN[@]}" --depths 6 30-6 50
python "$ROOT/experiments/verdicts.py" "$OUT"
