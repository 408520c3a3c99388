#!/usr/bin/env bash
# Set up, then run the tests. Arguments go to pytest. COVERAGE=1 measures subprocesses too.
set -euo pipefail
source "$(dirname "$0")/environment.sh" test
cd "$ROOT"
tests=(-m pytest --quiet -rfEs --numprocesses auto --maxprocesses 8 --dist loadgroup "$@")
if [ -z "${COVERAGE:-}" ]; then
  exec python "${tests[@]}"
fi
python -m coverage erase
python -m coverage run "${tests[@]}"
python -m coverage combine --quiet
python -m coverage report
