#!/usr/bin/env bash
# Growing a post-norm 4-4 into DeepNorm 50-50, for docs/results.md. Run it again to resume.
# shellcheck source=experiments/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

RUN=$OUT/growth
recipe() { deepnet run "$ROOT/experiments/growth.yaml" --dir "$RUN" PREPARED_DATA="$DATA" "$@"; }

recipe MODEL=shallow
# A new file would make the recipe ask for --restart.
if [[ ! $RUN/start.pt -nt $RUN/shallow/average.pt ]]; then
  deepnet grow "$RUN/shallow/average.pt" --preserve --residual-scheme deepnorm \
    --encoder-layers 50 --decoder-layers 50 --output "$RUN/start.pt"
fi
deepnet translate "$RUN/start.pt" --data "$DATA" --beam 4 --lenpen 1.0 \
  <"$DATA/raw/test.en-de.src" >"$RUN/start.hyp"
recipe MODEL=longer FINETUNE_FROM="$RUN/shallow/average.pt"
recipe MODEL=grown FINETUNE_FROM="$RUN/start.pt"
recipe MODEL=scratch
for model in shallow/average start {longer,grown,scratch}/average; do
  echo "$model"
  fairseq-validate "$DATA" --user-dir deepnet_fairseq --task translation --path "$RUN/$model.pt" \
    --max-tokens 2048 --log-format simple 2>&1 | grep -o 'loss [0-9.]* | nll_loss [0-9.]*'
done
deepnet score "$RUN"/{longer,shallow,grown,scratch}/test.en-de.hyp "$RUN/start.hyp" \
  --ref "$DATA/raw/test.en-de.ref0"
