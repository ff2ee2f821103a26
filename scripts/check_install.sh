#!/usr/bin/env bash
# Installs the last commit as a user would, from a wheel and from git, and runs the example from another folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
unset PYTHONPATH

git clone --quiet "$root" "$work/source"
cp -r "$work/source/examples" "$work/elsewhere"
cd "$work/elsewhere"

check() {
  ../"$1"/bin/python classify_shapes.py | grep -E '^ring .* square .* cross .* triangle '
  ../"$1"/bin/graphkiln run shapes.pb --input drawings=drawings.npy | grep probabilities
  # Text IR needs the grammar, a data file that only a correct package has.
  ../"$1"/bin/graphkiln translate shapes.pb | ../"$1"/bin/graphkiln opt -p tf-to-prim | grep -c prim.conv
  echo "The install from $1 works."
}

python3 -m venv ../wheel
../wheel/bin/pip wheel --no-deps --wheel-dir ../dist ../source
rm -rf ../source
../wheel/bin/pip install ../dist/graphkiln-*.whl
check wheel

python3 -m venv ../git
../git/bin/pip install "git+file://$root"
check git
