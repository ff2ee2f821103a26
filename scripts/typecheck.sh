#!/usr/bin/env bash
# Strict mypy on the source. mypy does not follow setuptools' package-dir mapping, so it runs on a tree of links.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
tree=$(mktemp -d)
trap 'rm -rf "$tree"' EXIT
cp -rs "$root/compiler" "$tree/graphkiln"
for folder in ir dialects runtime frontend passes backends facades/keras facades/tf tools; do
  cp -rs "$root/$folder" "$tree/graphkiln/"
done
for folder in formats tracing serving; do
  cp -rs "$root/$folder" "$tree/graphkiln/_$folder"
done
mv "$tree/graphkiln/_tracing/ops" "$tree/graphkiln/_serving/ray" "$tree/graphkiln/"
cd "$tree"
mypy --config-file "$root/pyproject.toml" --cache-dir "$root/.mypy_cache" -p graphkiln
