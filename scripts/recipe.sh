#!/usr/bin/env bash
# Takes a recipe of examples/ from raw files to a score. See docs/recipes.md.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
ALL_STAGES=(download prepare train average generate score)

usage() {
  cat <<END
usage: scripts/recipe.sh RECIPE [STAGE...] [OPTION...] [SETTING=VALUE...] [-- FLAG...]

  RECIPE         a name in examples/, or a folder with a settings.sh
  STAGE          any of: ${ALL_STAGES[*]} (default: all)
  --dir DIR      where everything is written (default: runs/RECIPE)
  --dry-run      print the commands, and change nothing
  --restart      when settings have changed, set the old data or checkpoints aside
  --settings     print every setting with its value
  SETTING=VALUE  override a setting; repeat it to fill a list
  -- FLAG...     more flags for fairseq-train
END
}

die() {
  echo "recipe: error: $*" >&2
  exit 1
}

note() { echo "recipe: $*" >&2; }

# shellcheck source=scripts/recipe/settings.sh
source "$ROOT/scripts/recipe/settings.sh"
# shellcheck source=scripts/recipe/bookkeeping.sh
source "$ROOT/scripts/recipe/bookkeeping.sh"
# shellcheck source=scripts/recipe/stages.sh
source "$ROOT/scripts/recipe/stages.sh"
# shellcheck source=scripts/recipe/training.sh
source "$ROOT/scripts/recipe/training.sh"

RECIPE="" DIR="" DRY_RUN="" RESTART="" SHOW_SETTINGS="" STAGES=() EXTRA_FLAGS=()
while (($#)); do
  case $1 in
    -h | --help) usage && exit ;;
    --dir) DIR=${2:?--dir needs a folder} && shift ;;
    --dry-run) DRY_RUN=yes ;;
    --restart) RESTART=yes ;;
    --settings) SHOW_SETTINGS=yes ;;
    --) EXTRA_FLAGS=("${@:2}") && break ;;
    -*) die "unknown option $1; flags for fairseq-train go after --" ;;
    *)
      if [[ $1 =~ ^[A-Z][A-Z0-9_]*= ]]; then
        OVERRIDES+=("$1")
      elif [[ -z $RECIPE ]]; then
        RECIPE=$1
      elif [[ " ${ALL_STAGES[*]} " == *" $1 "* ]]; then
        STAGES+=("$1")
      else
        die "unknown stage $1; choose from ${ALL_STAGES[*]}"
      fi
      ;;
  esac
  shift
done
[[ -n $RECIPE ]] || { usage >&2 && exit 2; }
for flag in "${EXTRA_FLAGS[@]}"; do
  [[ ! $flag =~ ^--(max-update|max-epoch|save-dir|update-freq)(=|$) ]] ||
    die "$flag is the driver's to set, from MAX_UPDATE, MAX_EPOCH, TOKENS_PER_UPDATE and --dir"
done
((${#STAGES[@]})) || STAGES=("${ALL_STAGES[@]}")

RECIPE_DIR=$RECIPE
[[ -f $RECIPE_DIR/settings.sh ]] || RECIPE_DIR=$ROOT/examples/$RECIPE
[[ -f $RECIPE_DIR/settings.sh ]] || die "$RECIPE is neither in examples/ nor a folder with a settings.sh"
DIR=$(realpath -m -- "${DIR:-runs/$(basename "$RECIPE_DIR")}")
[[ $DIR != *:* ]] || die "fairseq splits paths at colons, so $DIR cannot be used"
DOWNLOADED=$DIR/downloads
DATA=$DIR/data

load_settings "$RECIPE_DIR/settings.sh"
[[ -z $SHOW_SETTINGS ]] || { print_settings && exit; }
RUN=$DIR/$MODEL
if ((NODES > 1)) && [[ ${STAGES[*]} != train ]]; then
  die "with NODES=$NODES, run the stage train on every node, and the others once without NODES"
fi

if [[ -z $DRY_RUN ]] && ! command -v deepnet >/dev/null; then
  # shellcheck source=scripts/environment.sh
  source "$ROOT/scripts/environment.sh"
  use_environment ""
fi

for stage in "${ALL_STAGES[@]}"; do
  if [[ " ${STAGES[*]} " == *" $stage "* ]]; then
    "stage_$stage"
  fi
done
