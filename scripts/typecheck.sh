#!/usr/bin/env bash
# Strict mypy on the source. mypy does not follow setuptools' package-dir mapping, so it runs on a tree of links.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
cp -rs "$root/compiler" "$tree/graphkiln"
for folder in ir dialects runtime frontend passes backends tools; do
  cp -rs "$root/$folder" "$tree/graphkiln/"
done
cd "$tree"
mypy --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" -p graphkiln
