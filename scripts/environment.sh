# shellcheck shell=bash
# use_environment EXTRA makes $ROOT/.venv if needed, installs the project in it, and activates it.
# EXTRA names optional dependencies, or is empty.

use_environment() {
  local venv=$ROOT/.venv python=${PYTHON:-python3} wanted
  local marker=$venv/installed${1:+-$1}
  wanted=$(echo "$ROOT" && cat "$ROOT"/{constraints.txt,pyproject.toml,setup.py} | cksum)
  if [[ ! -f $marker || $(<"$marker") != "$wanted" ]]; then
    echo "Installing into $venv. The first time, this builds fairseq and takes a few minutes." >&2
    if [[ ! -f $venv/bin/activate ]]; then
      "$python" -c 'import sys; sys.exit(not (3, 10) <= sys.version_info < (3, 14))' || {
        echo "error: Python 3.10 to 3.13 is needed; name one as PYTHON=python3.12" >&2
        exit 1
      }
      "$python" -m venv "$venv"
    fi
    # pip 24.1 and later refuse the metadata of omegaconf 2.0, which fairseq requires.
    "$venv/bin/python" -m pip install --quiet 'pip<24.1' >&2
    (cd "$ROOT" && "$venv/bin/python" -m pip install --constraint constraints.txt \
      --editable ".${1:+[$1]}" | grep --line-buffered -E '^(Collecting|Building|Successfully)') >&2
    echo "$wanted" >"$marker"
  fi
  export VIRTUAL_ENV=$venv PATH=$venv/bin:$PATH
}
