#!/usr/bin/env bash
# Run tests on Python 3.11 and torch 2.0.1, which MoFlow pins. Needs uv. Arguments go to pytest;
# without any, it runs the tests of what differs most between torch versions.
set -euo pipefail
cd "$(dirname "$0")/.."
UV=${UV:-uv}
unset PYTHONDONTWRITEBYTECODE
"$UV" venv --quiet --allow-existing --python 3.11 .venv-moflow
source .venv-moflow/bin/activate
# Torch 2.0.1 cannot use numpy 2, and later transformers refuse torch 2.0.1.
"$UV" pip install --quiet --editable ".[test]" pip torch==2.0.1 "numpy<2" "transformers<4.50"
[ $# -gt 0 ] || set -- tests/test_{maths,torch_compat,trial_calls,sampling_passes,host_objects}.py
exec python -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist loadgroup "$@"
