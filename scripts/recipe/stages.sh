# shellcheck shell=bash
# shellcheck disable=SC2153 # Settings are assigned by name.
# Every stage but train.

stage_download() {
  lock "$DIR/lock"
  if declare -F make_corpus >/dev/null; then
    make_corpus
  elif ((${#DOWNLOADS[@]})); then
    local command=(deepnet download --list "$DOWNLOAD_LIST" --out "$DOWNLOADED" "${DOWNLOADS[@]}")
    local words=("${DOWNLOADS[@]}" "$(fingerprint "$DOWNLOAD_LIST")") name last=$DOWNLOADED
    for name in "${DOWNLOADS[@]}"; do
      [[ -e $DOWNLOADED/$name ]] || last=$DOWNLOADED/$name
    done
    if ! finished "$DIR/download.done" "$last" "${words[@]}"; then
      run "${command[@]}"
      record "$DIR/download.done" "${words[@]}"
    fi
  fi
  unlock
}

# The sizes and dates of the user's own files, so that an edited corpus counts as a change.
own_files() {
  local spec parts part
  for spec in "${TRAIN[@]}" "${VALID[@]}" "${TEST[@]}"; do
    [[ ! $spec =~ ^[[:alnum:]_-]+=(.*) ]] || spec=${BASH_REMATCH[1]}
    IFS=, read -ra parts <<<"$spec"
    for part in "${parts[@]}"; do
      [[ $part != "$DOWNLOADED"/* ]] || continue
      [[ ! $part =~ ^(.*\.(zip|tar|tgz|tar\.gz))/ ]] || part=${BASH_REMATCH[1]}
      stat -L -c '%n %s %Y' -- "$part" "$part".{"$SOURCE","$TARGET"}* 2>/dev/null || true
    done
  done
}

stage_prepare() {
  local command=(deepnet prepare --out "$DATA")
  if ((${#PAIRS[@]})); then
    command+=(--lang-pairs "${PAIRS[@]}")
  else
    command+=(--source-lang "$SOURCE" --target-lang "$TARGET")
  fi
  ((${#TRAIN[@]})) || die "$RECIPE needs your corpus as TRAIN=...; see $RECIPE_DIR/README.md"
  command+=(--train "${TRAIN[@]}")
  ((${#VALID[@]} == 0)) || command+=(--valid "${VALID[@]}")
  ((${#TEST[@]} == 0)) || command+=(--test "${TEST[@]}")
  ((${#TOKENIZED[@]} == 0)) || command+=(--already-tokenized "${TOKENIZED[@]}")
  if [[ " ${PREPARE_FLAGS[*]} " != *" --reuse "* ]]; then
    command+=(--subword "$SUBWORD" --vocab-size "$VOCAB_SIZE")
  fi
  command+=("${PREPARE_FLAGS[@]}")

  lock "$DIR/lock"
  claim "$DATA" "$DIR/data.settings" "${command[@]}" "$(own_files)"
  if [[ -z $DRY_RUN && -f $DATA/deepnet.json ]]; then
    note "$DATA is up to date"
  else
    run "${command[@]}"
  fi
  unlock
}

# Every direction of a multilingual recipe, or the one direction of any other.
directions() {
  local pair
  ((${#PAIRS[@]})) || echo "$SOURCE-$TARGET"
  for pair in "${PAIRS[@]}"; do
    printf '%s\n' "$pair" "${pair#*-}-${pair%-*}"
  done
}

# Sets TASK_FLAGS, which training and generation share.
choose_task() {
  TASK_FLAGS=(--user-dir deepnet_fairseq)
  if ((${#PAIRS[@]})); then
    TASK_FLAGS+=(--task translation_multi_simple_epoch --lang-pairs "$(directions | paste -sd,)")
    TASK_FLAGS+=(--encoder-langtok tgt --decoder-langtok)
  fi
}

stage_average() {
  local listing newest=() words
  require "$RUN/checkpoints" train
  lock "$RUN/lock"
  words=("$AVERAGE" "$(stat -c '%s %y' "$RUN/checkpoints/checkpoint_last.pt" 2>/dev/null || true)")
  if ! finished "$RUN/average.done" "$RUN/average.pt" "${words[@]}"; then
    local average=(deepnet average --output "$RUN/average.pt" --inputs)
    local list=(deepnet checkpoints "$RUN/checkpoints" --newest "$AVERAGE")
    if [[ -n $DRY_RUN ]]; then
      echo "$(show "${list[@]}") | $(show xargs -d '\n' "${average[@]}")"
      return
    fi
    listing=$(run "${list[@]}")
    [[ -n $listing ]] || die "$RUN/checkpoints has no whole checkpoint; run the stage train first"
    mapfile -t newest <<<"$listing"
    ((${#newest[@]} == AVERAGE)) || note "only ${#newest[@]} of $AVERAGE checkpoints exist"
    run "${average[@]}" "${newest[@]}" >/dev/null
    record "$RUN/average.done" "${words[@]}"
  fi
  unlock
}

# Lines of a test set's name and a direction.
test_sets() {
  local spec name=test names=() direction
  for spec in "${TEST[@]}"; do
    [[ ! $spec =~ ^([[:alnum:]_-]+)= ]] || name=${BASH_REMATCH[1]}
    [[ " ${names[*]} " == *" $name "* ]] || names+=("$name")
  done
  [[ " ${PREPARE_FLAGS[*]}" != *" --hold-out-test"* ]] || names+=(test)
  # Without a test set, the validation set is all there is to score.
  for name in "${names[@]:-valid}"; do
    directions | while read -r direction; do echo "$name $direction"; done
  done
}

stage_generate() {
  local name direction output command words
  require "$RUN/average.pt" average
  [[ -n $DRY_RUN ]] || matches "$RUN/train.data" "$(data_fingerprint)" ||
    die "$RUN was trained on other data than $DATA; run the stage train with --restart"
  choose_task
  lock "$RUN/lock"
  while read -r -u 3 name direction; do
    output=$RUN/$name.$direction
    command=(
      fairseq-generate "$DATA" "${TASK_FLAGS[@]}" --path "$RUN/average.pt" --gen-subset "$name"
      --source-lang "${direction%-*}" --target-lang "${direction#*-}"
      --beam "$BEAM" --lenpen "$LENPEN" --max-len-a 1.5 --max-len-b 10 --batch-size 64
      --post-process "${SUBWORD/-/_}" --scoring sacrebleu --num-workers 0 --log-format tqdm
    )
    if [[ $SUBWORD == subword-nmt && " ${TOKENIZED[*]} " != *" $name "* ]]; then
      [[ ${direction#*-} != zh* ]] || die "Moses cannot join Chinese words; use SUBWORD=sentencepiece"
      command+=(--tokenizer moses)
    fi
    ((GPUS)) || command+=(--cpu)
    command+=("${GENERATE_FLAGS[@]}")
    words=("${command[@]}" "$(stat -c '%s %y' "$RUN/average.pt" 2>/dev/null || true)")
    if ! finished "$output.done" "$output.hyp" "${words[@]}"; then
      run --into "$output.log" "${command[@]}"
      # D- lines are the detokenised translations, by length, with each sentence's best one first.
      # shellcheck disable=SC2016
      run --into "$output.hyp" awk -F '\t' \
        '/^D-/ && !($1 in text) { text[$1] = $3; n++ } END { for (i = 0; i < n; i++) print text["D-" i] }' \
        "$output.log"
      record "$output.done" "${words[@]}"
    fi
  done 3< <(test_sets)
  unlock
}

stage_score() {
  local name direction output references command words
  lock "$RUN/lock"
  while read -r -u 3 name direction; do
    output=$RUN/$name.$direction
    require "$output.hyp" generate
    if ((${#PAIRS[@]})) && [[ " ${PAIRS[*]} " != *" $direction "* ]]; then
      references=("$DATA/raw/$name.${direction#*-}-${direction%-*}.src")
    else
      references=("$DATA/raw/$name.$direction".ref*)
    fi
    command=(deepnet score "$output.hyp" --ref "${references[@]}" --target-lang "${direction#*-}")
    command+=("${SCORE_FLAGS[@]}")
    words=("${command[@]}" "$(fingerprint "$output.hyp")")
    if ! finished "$output.scored" "$output.score" "${words[@]}"; then
      run --into "$output.score" "${command[@]}"
      record "$output.scored" "${words[@]}"
    fi
    [[ -n $DRY_RUN ]] || cat -- "$output.score"
  done 3< <(test_sets)
  unlock
}
