#!/bin/sh
# Runs the checks with an empty environment, in a network namespace that has only loopback.
# Usage: interop/run.sh PYTHON [pytest's arguments]
set -eu
cd "$(dirname "$0")/.."
python=$1
shift
node=$(dirname "$(PATH=$PWD/build/node22/bin:$PATH command -v node)")
programs=$PWD/build/interop/node_modules/.bin:$node:/usr/local/bin:/usr/bin:/bin
exec unshare --map-root-user --net env -i PATH="$programs" PYTHONPATH="$PWD/src" LANG=C.UTF-8 \
  "$python" -m pytest -q interop "$@"
