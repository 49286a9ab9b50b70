# shellcheck shell=bash
# Settings: the command line's value wins, then the recipe's, then the default here.

OVERRIDES=()
DECLARED=()

# setting NAME [VALUE...] declares NAME as an array, so $NAME is its first value.
# The first declaration of a name holds.
setting() {
  local name=$1 override overridden="" values=()
  [[ " ${DECLARED[*]} " != *" $name "* ]] || return 0
  DECLARED+=("$name")
  for override in "${OVERRIDES[@]}"; do
    if [[ $override == "$name="* ]]; then
      overridden=yes
      [[ $override == "$name=" ]] || values+=("${override#*=}")
    fi
  done
  [[ -n $overridden ]] || values=("${@:2}")
  # As a global of its own, not one inherited from the environment.
  unset "$name"
  declare -ga "$name"
  local -n target=$name
  target=("${values[@]}")
  ((${#target[@]})) || [[ $name =~ ^(DOWNLOADS|PAIRS|TRAIN|VALID|TEST|TOKENIZED|SUPPLIED)$ ]] || target=("")
}

# flags NAME [FLAG...] is a setting that the command line gives as one string of words.
flags() {
  [[ " ${DECLARED[*]} " != *" $1 "* ]] || return 0
  setting "$@"
  local -n words=$1
  read -ra words <<<"${words[*]}"
}

count_gpus() {
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c '^[^-]' || true
  else
    nvidia-smi -L 2>/dev/null | grep -c '^GPU' || true
  fi
}

declare_defaults() {
  setting DOWNLOAD_LIST "$ROOT/examples/downloads.txt"
  setting DOWNLOADS
  setting SOURCE
  setting TARGET
  setting PAIRS
  setting TRAIN
  setting VALID
  setting TEST
  setting TOKENIZED
  setting SUBWORD sentencepiece
  setting VOCAB_SIZE 8000
  flags PREPARE_FLAGS

  setting MODEL default
  setting ARCH transformer_deepnorm
  flags MODEL_FLAGS
  setting LR 5e-4
  setting WARMUP 4000
  setting BETA2 0.98
  setting WEIGHT_DECAY 0
  setting CLIP_NORM 0
  setting OPTIMIZER deepnet_adam
  setting CRITERION deepnet_cross_entropy
  setting SEED 1
  setting TOKENS_PER_UPDATE 4096
  setting MAX_TOKENS 4096
  setting MAX_UPDATE 0
  setting MAX_EPOCH 0
  setting SAVE_EVERY 2000
  setting AVERAGE 5
  setting MONITOR warn

  setting BEAM 4
  setting LENPEN 0.6
  flags GENERATE_FLAGS
  flags SCORE_FLAGS

  setting GPUS "$(count_gpus)"
  setting CPU_PROCESSES 1
  setting NODES 1
  setting NODE_RANK 0
  setting MASTER
}

load_settings() {
  local override name
  # shellcheck source=/dev/null
  source "$1"
  declare_defaults
  for override in "${OVERRIDES[@]}"; do
    name=${override%%=*}
    [[ " ${DECLARED[*]} " == *" $name "* ]] || die "$RECIPE has no setting $name; see --settings"
  done
  for name in MAX_UPDATE MAX_EPOCH GPUS NODE_RANK; do
    [[ ${!name} =~ ^(0|[1-9][0-9]*)$ ]] || die "$name must be a whole number, not '${!name}'"
  done
  for name in TOKENS_PER_UPDATE MAX_TOKENS SAVE_EVERY AVERAGE CPU_PROCESSES NODES; do
    [[ ${!name} =~ ^[1-9][0-9]*$ ]] || die "$name must be a whole number above 0, not '${!name}'"
  done
  [[ $MONITOR =~ ^(warn|stop|off)$ ]] || die "MONITOR is warn, stop or off, not '$MONITOR'"
  ((MAX_UPDATE || MAX_EPOCH)) || die "set MAX_UPDATE or MAX_EPOCH"
  ((GPUS == 0 || CPU_PROCESSES == 1)) || die "CPU_PROCESSES needs GPUS=0"
  ((NODE_RANK < NODES)) || die "NODE_RANK must be below NODES"
  [[ $MODEL =~ ^[[:alnum:]_][[:alnum:]_.-]*$ && $MODEL != data && $MODEL != downloads ]] ||
    die "MODEL names a folder beside data and downloads, so it cannot be '$MODEL'"
  if ((NODES > 1)); then
    [[ $MASTER =~ .:[0-9]+$ ]] || die "NODES=$NODES needs MASTER=HOST:PORT, the first node's address"
  else
    [[ -z $MASTER ]] || die "MASTER needs NODES above 1"
  fi
}

print_settings() {
  local name all
  for name in "${DECLARED[@]}"; do
    all="${name}[*]"
    echo "$name=${!all}"
  done
}
