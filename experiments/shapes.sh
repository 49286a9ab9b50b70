#!/usr/bin/env bash
# The decoder-only and encoder-only models of docs/results.md, on Multi30k's English side.
# shellcheck source=experiments/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

ENGLISH=$OUT/english
mkdir -p "$ENGLISH"
cp "$DATA/dict.en.txt" "$ENGLISH/dict.txt"
for file in {train,valid}.{bin,idx}; do
  cp "$DATA/${file%.*}.en-de.en.${file#*.}" "$ENGLISH/$file"
done

train() {
  local run=$OUT/shapes/$1
  if [[ ! -f $run.log ]]; then
    mkdir -p "$run"
    fairseq-train "$ENGLISH" --user-dir deepnet_fairseq "${ADAM[@]}" --dropout 0 --monitor-health \
      --tokens-per-sample 64 --sample-break-mode eos --max-tokens 512 --max-update 1000 \
      --num-workers 0 --log-format simple --no-epoch-checkpoints --save-dir "$run" "${@:2}" |
      tee "$run.partial" | grep --line-buffered -E '\| (train_inner|valid) \|' >&2
    mv "$run.partial" "$run.log"
  fi
  echo "$1 $(grep '| valid |' "$run.log" | tail -n 1 | grep -o 'ppl [0-9.]*')"
}

for scheme in deepnorm postnorm; do
  train "lm_$scheme" --task language_modeling --arch transformer_lm_deepnorm_tiny \
    --decoder-layers 24 --share-decoder-input-output-embed --residual-scheme "$scheme"
  train "masked_$scheme" --task masked_lm --criterion masked_lm --arch roberta_deepnorm_tiny \
    --encoder-layers 24 --attention-dropout 0 --residual-scheme "$scheme"
done
