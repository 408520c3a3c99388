# Sourced with a list of extras: creates .venv in the checkout, installs into it, and activates it.
# PYTHON selects the interpreter, whose torch is reused if it has one. If UV is the path of uv, that
# installs in place of pip.
ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
PYTHON=${PYTHON:-python3}

version=$("$PYTHON" -c "import sys; print('%d.%d' % sys.version_info[:2])")
venv=$ROOT/.venv
if [ -e "$venv/ready" ] && [ ! -d "$venv/lib/python$version" ]; then
  venv=$venv-$version  # .venv belongs to another Python
fi

if [ ! -e "$venv/ready" ]; then
  # A second pip would bring an old setuptools, which hides the one that torch needs.
  "$PYTHON" -c "import pip, torch" 2>/dev/null && without_pip=--without-pip
  "$PYTHON" -m venv ${without_pip:-} "$venv"
  "$PYTHON" - "$venv/lib/python$version/site-packages" <<'END'
import importlib.util, os, sys
if importlib.util.find_spec("torch"):
    directories = [path for path in sys.path if path.endswith("-packages")]
    with open(os.path.join(sys.argv[1], "reused_packages.pth"), "w") as file:
        file.write("\n".join(directories) + "\n")
END
  touch "$venv/ready"
fi
source "$venv/bin/activate"
# Modules are compiled when they are first imported, and not again by every process.
unset PYTHONDONTWRITEBYTECODE

if [ ! "$venv/ready-$1" -nt "$ROOT/setup.cfg" ]; then
  echo "Installing into $venv" >&2
  if [ -n "${UV:-}" ]; then
    "$UV" pip install --quiet --editable "$ROOT[$1]"
  else
    python -m pip install --quiet --no-compile --editable "$ROOT[$1]"
  fi
  for extras in "$1" ${1//,/ }; do touch "$venv/ready-$extras"; done
fi
