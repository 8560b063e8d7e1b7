#!/bin/sh
# Installs the pinned clients and servers into build/interop, apart from the project's own packages.
set -eu
cd "$(dirname "$0")/.."
into=$PWD/build/interop
mkdir -p "$into"

from_conda_forge() {
  command -v micromamba >/dev/null ||
    { echo "Put micromamba on PATH. It installs $2 from conda-forge." >&2; exit 1; }
  micromamba create --yes --quiet --channel conda-forge --prefix "$1" "$2"
}

if ! node -e 'process.exit(+(parseInt(process.versions.node) < 22))' 2>/dev/null; then
  [ -x build/node22/bin/node ] || from_conda_forge "$PWD/build/node22" nodejs=22
  PATH=$PWD/build/node22/bin:$PATH
fi
cp interop/package.json "$into"
(cd "$into" && npm install --no-package-lock --no-audit --no-fund --loglevel error)

from_conda_forge "$into/llama" 'llama.cpp=9222=cpu*'

# Separate environments, because these need different major versions of the MCP SDK.
environment() {
  folder=$into/$1
  shift
  [ -x "$folder/bin/python" ] || "${PYTHON:-python3}" -m venv "$folder"
  if command -v uv >/dev/null; then
    uv pip install --quiet --python "$folder/bin/python" "$@"
  else
    "$folder/bin/python" -m pip install --quiet "$@"
  fi
}
environment sdk1 mcp==1.30.0 openai-agents==0.30.0 langchain-mcp-adapters==0.3.2 \
  mcp-server-git==2026.10.10
environment sdk2 fastmcp==4.2.12 mcp-grafana==2.1.1
environment gguf gguf==0.19.0
