# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the project's root.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root"
export PATH="$PATH:/usr/sbin"

# need COMMAND:PACKAGE…  Installs the Debian package of each command that is missing.
need() {
    local pair packages=() as_root=()
    for pair in "$@"; do
        command -v "${pair%%:*}" >/dev/null || packages+=("${pair#*:}")
    done
    ((${#packages[@]})) || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Please install: ${packages[*]}" >&2
        return 1
    fi
    ((EUID == 0)) || as_root=(sudo)
    echo "Installing ${packages[*]}" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
}

# python_env NAME PACKAGE…  Puts a virtual environment with these packages first on PATH.
python_env() {
    local folder="$root/target/venv-$1"
    shift
    need python3:python3
    python3 -c 'import ensurepip' 2>/dev/null || need python3-venv:python3-venv
    [[ -x $folder/bin/pip ]] || python3 -m venv "$folder"
    export VIRTUAL_ENV="$folder" PATH="$folder/bin:$PATH"
    (($# == 0)) || pip install --quiet --disable-pip-version-check "$@"
}

# from_conda NAME PACKAGE  Installs a program of conda-forge in target/NAME.
from_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "Please put $2 on PATH, or install micromamba." >&2
        return 1
    fi
    rm -rf "$root/target/$1"
    micromamba create --quiet --yes --prefix "$root/target/$1" --override-channels --channel conda-forge "$2" >&2
}

# node_package  Builds the Node package, moves to it and installs its tools.
node_package() {
    need node:nodejs npm:npm
    if ! node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; then
        echo "Please install Node 20 or later: https://nodejs.org" >&2
        return 1
    fi
    "$root/scripts/dist" node >/dev/null
    cd "$root/bindings/node" || return
    # Without its script, better-sqlite3 is not compiled. Only the benchmark needs it.
    npm install --no-save --no-audit --no-fund --ignore-scripts
}

# browser_tools  Installs Chromium, and what drives it.
browser_tools() {
    need node:nodejs npm:npm chromium:chromium
    npm install --prefix "$root/tests/browser" --no-package-lock --no-audit --no-fund --silent
}

if ! command -v cargo >/dev/null; then
    echo "Please install Rust 1.95 or later: https://rustup.rs" >&2
    exit 1
fi
need cc:build-essential
