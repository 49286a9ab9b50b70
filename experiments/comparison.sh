#!/usr/bin/env bash
# The older methods of docs/results.md, and most runs behind the monitor's thresholds.
# Run it again to resume.
# shellcheck source=experiments/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

compare() {
  capped_compare "$DATA" --out "$OUT/comparison" --jobs "$JOBS" "$@" \
    "${TRANSLATION[@]}" "${LENGTH[@]}" --share-all-embeddings
}

MAIN=(postnorm prenorm dlcl_prenorm deepnorm)
compare --methods "${MAIN[@]}" --depths 18 --recipes default= "$HARSH" "$GENTLE" >/dev/null
compare --methods "${MAIN[@]}" --depths 50 30-6 6 >/dev/null
compare --depths 18 --methods postnorm_init dsinit admin b2t subln dlcl_postnorm dlcl_deepnorm \
  dlcl_encoder dlcl_no_norm average dense fusion transparent >/dev/null
compare --depths 6 --methods rezero rfixup tfixup normformer branchnorm >/dev/null
compare --methods prenorm dlcl_prenorm deepnorm --depths 18 --seeds 2 3
