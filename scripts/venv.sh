#!/bin/bash
# Makes sure that .venv holds the Python packages of a requirements file. Nothing else is changed.
set -euo pipefail
cd "$(dirname "$0")/.."

stamp=.venv/installed-${1//\//-}
if ! .venv/bin/python -c 'import pip' 2>/dev/null; then
    python3 -m venv --clear .venv || {
        echo "convoy: cannot create .venv; run: sudo apt-get install python3-venv" >&2
        exit 1
    }
fi
if ! cmp -s "$1" "$stamp"; then
    echo "convoy: installing the Python packages of $1 into .venv"
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r "$1"
    cp "$1" "$stamp"
fi
