#!/usr/bin/env bash
# Installs the committed project in each supported way, each in a new environment, and then
# runs a whole recipe, resumes a training and generates, from another folder. Too slow for CI.
#
# usage: scripts/check_installs.sh [wheel|git|uv|python3.10|python3.12|python3.13|conda]...
# All but wheel and git need micromamba, which supplies each Python with a CPU build of torch.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
git clone --quiet "$ROOT" "$WORK/source"
CONSTRAINTS=$WORK/source/constraints.txt
# conda-forge's torch has versions of its own.
grep -v '^torch==' "$CONSTRAINTS" >"$WORK/without-torch.txt"

new_venv() {
  python3 -m venv "$ENV"
  "$ENV/bin/pip" install --quiet 'pip<24.1'
}

new_conda() { micromamba create --yes --quiet --prefix "$ENV" -c conda-forge 'pytorch=*=cpu*' "$@"; }

install_wheel() {
  new_venv
  "$ENV/bin/pip" wheel --quiet --no-deps --wheel-dir "$WORK/dist" "$WORK/source"
  "$ENV/bin/pip" install --quiet --constraint "$CONSTRAINTS" "$WORK"/dist/*.whl
}

install_git() {
  new_venv
  "$ENV/bin/pip" install --quiet --constraint "$CONSTRAINTS" "git+file://$WORK/source"
}

install_uv() {
  new_conda python=3.12 uv
  "$ENV/bin/uv" pip install --quiet --python "$ENV/bin/python" \
    --constraint "$WORK/without-torch.txt" "$WORK/source"
}

install_python() {
  new_conda "python=$1" pip
  "$ENV/bin/python" -m pip install --quiet 'pip<24.1'
  "$ENV/bin/python" -m pip install --quiet --constraint "$WORK/without-torch.txt" "$WORK/source"
}

install_conda() {
  new_conda fairseq=0.12.3 pip
  "$ENV/bin/python" -m pip install --quiet sentencepiece sentencex subword-nmt sacremoses rjieba 'langcodes[data]' lxml xopen \
    matplotlib requests 'portalocker>=4'
  "$ENV/bin/python" -m pip install --quiet --no-deps "$WORK/source"
}

exercise() {
  deepnet run synthetic --dir . | grep 'BLEU = 9[0-9]\.\|BLEU = 100'
  for updates in 2 4; do
    fairseq-train data --user-dir deepnet_fairseq --arch transformer_dlcl_tiny --cpu \
      --optimizer deepnet_adam --criterion deepnet_cross_entropy --max-tokens 300 \
      --eval-bleu --eval-bleu-args '{"beam": 1, "max_len_b": 3}' \
      --max-update "$updates" --save-interval-updates 2
  done
  fairseq-generate data --user-dir deepnet_fairseq --path checkpoints/checkpoint_last.pt --cpu --max-len-b 5 >generated
  [[ $(grep -c '^D-' generated) == 300 ]]
}

check() {
  set -e
  ENV=$WORK/$1/environment
  mkdir "$WORK/$1"
  cd "$WORK/$1"
  case $1 in
    python3.*) install_python "${1#python}" ;;
    wheel) install_wheel ;;
    git) install_git ;;
    uv) install_uv ;;
    conda) install_conda ;;
    *) echo "unknown way $1" && exit 2 ;;
  esac
  PATH=$ENV/bin:$PATH
  exercise
  python -c 'import fairseq, platform, torch
print("Python", platform.python_version(), "torch", torch.__version__, "fairseq", fairseq.__version__)'
}

(($#)) || set -- wheel git uv python3.13 conda
failures=0
for way in "$@"; do
  echo "$way ..." >&2
  # As a job, since bash ignores `set -e` in anything whose status is being tested.
  check "$way" >"$WORK/log" 2>&1 &
  if wait $!; then
    echo "$way: ok, $(tail -n 1 "$WORK/log"), $(grep -o -m 1 "BLEU = [0-9.]*" "$WORK/log")"
  else
    tail -n 30 "$WORK/log" >&2
    echo "$way: FAILED"
    failures=$((failures + 1))
  fi
  rm -rf "${WORK:?}/$way"
done
exit "$failures"
