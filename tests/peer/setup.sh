#!/usr/bin/env bash
# Installs builds of PyTorch from conda-forge under $EXP_PEER, and prints that folder.
#
#     setup.sh [mkl] [openblas]
#
# The default is both, because neither is the faster on every processor.
set -euo pipefail
root="${EXP_PEER:-$HOME/.cache/exp-peer}"
[ $# -gt 0 ] || set -- mkl openblas
for build in "$@"; do
    case "$build" in
        mkl) packages=('pytorch=*=cpu_mkl*' safetensors scikit-learn pyarrow tokenizers torchvision optuna) ;;
        openblas) packages=('pytorch=*=cpu_generic*' 'libblas=*=*openblas') ;;
        *) echo "setup.sh: no build called $build" >&2 && exit 2 ;;
    esac
    [ -x "$root/$build/bin/python" ] || micromamba create -y -q -p "$root/$build" -c conda-forge python=3.12 numpy "${packages[@]}"
    # A folder from an earlier version of this script may lack a package.
    last="${packages[-1]%%=*}"
    compgen -G "$root/$build/conda-meta/$last-*" >/dev/null || micromamba install -y -q -p "$root/$build" -c conda-forge "${packages[@]}"
done
echo "$root"
