#!/usr/bin/env bash
# Rehearses gpu_checkup.py with no GPU: rehearse_gpu_checkup.sh PYTHON FOLDER [flags of its run]
# PYTHON is a 3.12, with PyTorch if the benchmark is to have a peer. FOLDER keeps the wheels, and gets report.txt.
set -euo pipefail
checkup=$(dirname "$0")/gpu_checkup.py bare=$2/bare/bin/python
"$1" -m venv --system-site-packages "$2/bare"
"$bare" -m pip install -q numpy cuda-bindings 'llvmlite<0.50' # too old, as one that came with Numba may be
[ -d "$2/wheels" ] || "$bare" "$checkup" gather "$2/wheels"
before=$("$bare" -m pip freeze)
status=0
unshare --map-root-user --net "$bare" "$checkup" run "$2/wheels" --stand-in -o "$2/report.txt" "${@:3}" || status=$?
diff <(echo "$before") <("$bare" -m pip freeze)
exit $status
