#!/usr/bin/env bash
# Runs the checkout on Windows's Python under Wine, and on Arm's under qemu. It needs x86-64 Debian, and micromamba.
#
#   scripts/check_platforms.sh [--short] FOLDER    FOLDER keeps both Pythons for the next run
#
# If ../shared is beside the checkout, each also runs a seeded sample of its cases.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# qemu's core, and the part number by which LLVM names it. The first is a Neoverse V1 whose SVE is turned off.
cores=("max,sve=off 0xd40" "neoverse-n1 0xd0c" "cortex-a72 0xd08") wine_cases=100 arm_cases=100
if [ "${1:-}" = --short ]; then cores=("${cores[0]}") wine_cases=20 arm_cases=5 && shift; fi
if [ $# != 1 ]; then echo "usage: $0 [--short] FOLDER" >&2 && exit 2; fi
mkdir -p "$1" && cd "$1"

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }
unset PYTHONDONTWRITEBYTECODE
export PYTHONPATH=$PWD/graphkiln GRAPHKILN_CACHE_DIR=$PWD/cache PATH=$PATH:$PWD/uv/bin
export WINEPREFIX=$PWD/windows/prefix WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=;winedbg.exe=d;ucrtbase=n,b"

step "Tools"
if ! command -v wine >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends wine wine64 qemu-user >/dev/null
fi
command -v uv >/dev/null || python3 -m pip install -q --target uv uv
trap 'wineserver -k || true' EXIT

step "The wheel"
rm -rf source graphkiln cache && mkdir source
git -C "$root" ls-files -z --cached --others --exclude-standard |
  tar -C "$root" --null --files-from - --ignore-failed-read -c | tar -C source -x
uv pip install -q --python python3 --no-deps --compile-bytecode --target graphkiln ./source
dependencies() { uv pip install -q --python python3 --only-binary :all: -r source/pyproject.toml "$@"; }

step "Windows's Python"
if [ ! -e windows/ready ]; then
  micromamba create -qy --platform win-64 -p ./windows/python --override-channels -c conda-forge python=3.11 >/dev/null
  { wine wineboot -i && wine winecfg -v win10; } >windows/log 2>&1
  touch windows/ready
fi
# Later releases of cramjam need a library of Windows's that Wine 8 lacks.
dependencies --python-platform windows --python-version 3.11 --target windows/python/Lib/site-packages --extra serve cramjam==2.8.3

step "Under Wine"
for arguments in source/examples/classify_shapes.py "source/scripts/platform_checks.py $wine_cases --serve"; do
  # Python does not start there with a file for its standard error.
  SHARED=$root/../shared timeout 1800 wine windows/python/python.exe $arguments </dev/null 2>&1 | cat
done

step "Arm's Python"
if [ ! -e arm/ready ]; then
  mkdir -p arm/apt/{lists,archives}/partial arm/root/proc && touch arm/apt/status
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$PWD/arm/apt" -o Dir::State::status="$PWD/arm/apt/status" -o Dir::Cache="$PWD/arm/apt")
  "${apt[@]}" update && "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
  for package in arm/apt/archives/*.deb; do dpkg -x "$package" arm/root; done
  touch arm/ready
fi
version=$(readlink arm/root/usr/bin/python3)
dependencies --python-platform aarch64-manylinux_2_28 --python-version "${version#python}" --target arm/site

for core in "${cores[@]}"; do
  step "Under qemu, on ${core% *}"
  printf 'processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: %s\n' "${core#* }" >arm/root/proc/cpuinfo
  SHARED=$root/../shared PYTHONPATH=$PYTHONPATH:$PWD/arm/site timeout 3600 \
    qemu-aarch64 -L arm/root -cpu "${core% *}" arm/root/usr/bin/python3 source/scripts/platform_checks.py "$arm_cases"
done
step "Done"
