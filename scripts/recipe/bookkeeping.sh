# shellcheck shell=bash
# Running commands, and remembering what each stage was made from.
# A record is a file of the words that decide a stage's result, one on each line.

show() {
  local word line=()
  for word in "$@"; do
    [[ $word =~ ^[[:alnum:]_./:=,+@%-]+$ ]] || word=${word@Q}
    line+=("$word")
  done
  echo "${line[*]}"
}

# run [--into FILE] COMMAND... prints the command, and runs it unless this is a dry run.
run() {
  local output="" line
  [[ $1 != --into ]] || { output=$2 && shift 2; }
  line="$(show "$@")${output:+ > $(show "$output")}"
  if [[ -n $DRY_RUN ]]; then
    echo "$line"
    return
  fi
  echo "+ $line" >&2
  if [[ -n $output ]]; then
    "$@" >"$output.partial"
    mv -- "$output.partial" "$output"
  else
    "$@"
  fi
}

# matches RECORD WORD... tells whether the record holds just these words.
matches() {
  [[ -f $1 && $(<"$1") == "$(as_record "${@:2}")" ]]
}

# Paths are recorded relative to DIR, so that a run can be moved.
as_record() { printf '%s\n' "${@//"$DIR"/.}"; }

record() {
  [[ -z $DRY_RUN ]] || return 0
  as_record "${@:2}" >"$1.partial"
  mv -- "$1.partial" "$1"
}

# finished RECORD OUTPUT WORD... tells whether OUTPUT was made from these words. A dry run redoes all.
finished() {
  [[ -z $DRY_RUN ]] || return 1
  if [[ -e $2 ]] && matches "$1" "${@:3}"; then
    note "$2 is up to date"
  else
    rm -f -- "$1"
    return 1
  fi
}

# A short name for the present state of a file that a later stage depends on.
fingerprint() { [[ ! -f $1 ]] || cksum <"$1"; }

data_fingerprint() { [[ ! -f $DATA/deepnet.json ]] || cat -- "$DATA"/{deepnet.json,dict.*} | cksum; }

# require FILE STAGE stops unless that stage has left the file.
require() {
  [[ -n $DRY_RUN || -e $1 ]] || die "there is no $1; run the stage $2 first"
}

# claim FOLDER RECORD WORD... makes sure that FOLDER holds nothing made from other words.
# Data and checkpoints are dear, so they are never replaced unasked, and never deleted.
claim() {
  local folder=$1 record=$2 changes aside
  [[ -z $DRY_RUN ]] || return 0
  if [[ -n $(ls -A -- "$folder" 2>/dev/null) ]] && ! matches "${@:2}"; then
    if [[ -z $RESTART ]]; then
      changes=$(diff -N -U1 "$record" <(as_record "${@:3}") | tail -n +4 | grep -v '^@@' || true)
      die "$folder was made with other settings or data (-) than these (+):"$'\n'"$changes"$'\n'"Add --restart to set it aside, or choose another --dir."
    fi
    aside=$(mktemp -d -- "$folder.old-XXXX")
    mv -T -- "$folder" "$aside"
    note "moved the old $folder to $aside"
  fi
  record "${@:2}"
}

# lock FILE keeps a second driver out until unlock, or until this one and its children have ended.
lock() {
  [[ -z $DRY_RUN ]] || return 0
  mkdir -p -- "$(dirname "$1")"
  exec 9>"$1"
  flock --wait 10 9 || die "another run is still working in $(dirname "$1")"
}

unlock() { exec 9>&-; }
