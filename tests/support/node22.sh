# Sourced from the repository's root. Puts Node 22 or later on PATH, from conda-forge if need be.
own_node=$PWD/tests/conformance/.node
PATH=$own_node/bin:$PATH
if ! node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then
  command -v micromamba >/dev/null || { echo "This needs Node 22, or micromamba." >&2; exit 1; }
  micromamba create -q -y -p "$own_node" -c conda-forge nodejs=22 >/dev/null
  hash -r
fi
