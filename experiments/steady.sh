#!/usr/bin/env bash
# The runs with --steady of docs/results.md. Run it again to resume. PARTS="depths schemes" picks
# some of them.
# shellcheck source=experiments/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

STEADY_DEFAULT="steady=--steady"
STEADY_HARSH="steady_harsh=--steady ${HARSH#*=}"
MULTI30K=("$DATA" "${TRANSLATION[@]}" "${LENGTH[@]}" --share-all-embeddings --jobs "$JOBS")

compare() { capped_compare "${MULTI30K[@]}" --out "$OUT/steady" "$@"; }

part_depths() {
  compare --methods deepnorm --depths 6 18 30-6 100 --recipes "$STEADY_DEFAULT" "$STEADY_HARSH"
}

part_schemes() {
  compare --methods dlcl_prenorm prenorm postnorm --depths 18 --recipes "$STEADY_HARSH"
  compare --methods postnorm --depths 6 --recipes "$STEADY_DEFAULT"
}

part_recent() {
  compare --methods lns attnres keel gated_residual hyper --depths 100 --recipes "$STEADY_HARSH"
}

# An update keeps its 24 sentences, in passes of one or two.
part_small_batches() {
  for size in 2 1; do
    capped_compare "${MULTI30K[@]}" --out "$OUT/steady_batch_$size" --methods deepnorm --depths 6 \
      --recipes "$STEADY_HARSH" --batch-size "$size" --required-batch-size-multiple 1 \
      --update-freq $((24 / size)) --batch-size-valid 128
  done
}

part_full_recipe() {
  deepnet run multi30k --dir "$OUT/multi30k" MODEL=steady -- --steady
}

part_thousand_layers() {
  local run=$OUT/multi30k/deepnorm_500_500 valid=$DATA/raw/valid.en-de
  deepnet run multi30k_deep --dir "$OUT/multi30k" LAYERS=500
  deepnet translate "$run/average.pt" --data "$DATA" --beam 4 --lenpen 0.6 \
    <"$valid.src" >"$run/valid.txt"
  deepnet score "$run/valid.txt" --ref "$valid.ref0"
}

ALL_PARTS="depths schemes recent small_batches full_recipe thousand_layers"
for part in ${PARTS:-$ALL_PARTS}; do
  "part_$part"
done
