#!/usr/bin/env bash
# Runs a recipe that is written in bash, for shell_recipe.py.
# usage: shell_recipe.sh report|make_corpus PYTHON ROOT DIR RECIPE_DIR FILE [SETTING=VALUE...]
# shellcheck disable=SC2034 # The recipe reads these variables.
set -euo pipefail
ACTION=$1 INTERPRETER=$2 ROOT=$3 DIR=$4 RECIPE_DIR=$5 RECIPE=$5 DOWNLOADED=$4/downloads DATA=$4/data
OVERRIDES=("${@:7}") DECLARED=() SO_FAR=() DRY_RUN=${DRY_RUN-} SHOW_SETTINGS=${SHOW_SETTINGS-}
# The recipe's own output must not mix with the report.
exec 3>&1 1>&2

note() { echo "$*"; }
die() { echo "error: $*" && exit 1; }
report() { [[ $ACTION != report ]] || { printf '%s\0' "$@" && printf '\36'; } >&3; }
run() {
  echo "+ $*"
  [[ -z $DRY_RUN ]] || return 0
  if [[ $1 == --into ]]; then "${@:3}" >"$2"; else "$@"; fi
}

# setting NAME [VALUE...] makes NAME an array. The command line wins, then the first declaration.
setting() {
  local name=$1 override given=() values=("${@:2}")
  [[ " ${DECLARED[*]} " != *" $name "* ]] || return 0
  DECLARED+=("$name")
  for override in "${OVERRIDES[@]}"; do
    [[ $override != "$name="* ]] || { given+=("${override#*=}") && values=("${given[@]}"); }
  done
  [[ ${FUNCNAME[1]} != flags ]] || read -ra values <<<"${values[*]}"
  [[ -n ${values[*]} ]] || values=()
  report setting "$name" "${values[@]}"
  ((${#given[@]})) || SO_FAR+=("$name=" "${values[@]/#/"$name="}")
  unset "$name"
  declare -ga "$name"
  local -n target=$name
  target=("${values[@]}")
  # An empty list has no item, and any other empty setting is an empty word.
  ((${#target[@]})) || [[ $name =~ ^(DOWNLOADS|PAIRS|TRAIN|VALID|TEST|TOKENIZED|SUPPLIED)$ ]] || target=("")
}
flags() { setting "$@"; }

# extends RECIPE declares the settings of a YAML recipe, and without a name the defaults.
extends() {
  local lines
  lines=$("$INTERPRETER" -m deepnet_fairseq.runs.legacy.shell_recipe "${1-}" "$RECIPE_DIR" "$DIR" \
    "${SO_FAR[@]}" "${OVERRIDES[@]}")
  eval "$lines"
}

# shellcheck source=/dev/null
source "$6"
if [[ $ACTION == make_corpus ]]; then
  extends && RUN=$DIR/$MODEL
  make_corpus
else
  ! declare -F make_corpus >/dev/null || report make_corpus
  mapfile -d '' exported < <(env -0)
  report export "${exported[@]}"
fi
