#!/usr/bin/env bash
# Set up, then train the example host four ways. Arguments go to the host.
set -euo pipefail
source "$(dirname "$0")/environment.sh" examples
python "$ROOT/scripts/quickstart.py" "$@"
