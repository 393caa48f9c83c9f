#!/usr/bin/env bash
# Installs builds of PyTorch from conda-forge under $EXP_PEER, and prints that folder.
#
#     setup.sh [mkl] [openblas] [readers]
#
# The default is the first two, because neither is the faster on every CPU. `readers` comes after `mkl`, and adds
# to it, in mkl/readers, the programs that read what exp writes, and the libraries whose weights exp reads.
set -euo pipefail
root="${EXP_PEER:-$HOME/.cache/exp-peer}"
[ $# -gt 0 ] || set -- mkl openblas
for build in "$@"; do
    case "$build" in
        mkl) packages=('pytorch=*=cpu_mkl*' safetensors scikit-learn pyarrow tokenizers torchvision optuna) ;;
        openblas) packages=('pytorch=*=cpu_generic*' 'libblas=*=*openblas') ;;
        readers)
            [ -x "$root/mkl/readers/bin/python" ] || "$root/mkl/bin/python" -m venv --system-site-packages "$root/mkl/readers"
            "$root/mkl/readers/bin/python" -m pip install --use-pep517 --quiet --disable-pip-version-check onnx==1.24.0 onnxruntime==1.32.0 \
                tensorboard==2.22.0 timm==1.0.32 transformers==5.27.1 peft==0.22.0 pandas==3.1.2 playwright==1.66.1 \
                librosa==1.0.1 soundfile==0.14.0 seqeval==1.2.2 openpyxl==3.1.5 xlsxwriter==3.3.7 odfpy==1.4.1
            continue
            ;;
        *) echo "setup.sh: no build called $build" >&2 && exit 2 ;;
    esac
    [ -x "$root/$build/bin/python" ] || micromamba create -y -q -p "$root/$build" -c conda-forge python=3.12 numpy "${packages[@]}"
    # A folder from an earlier version of this script may lack a package.
    last="${packages[-1]%%=*}"
    compgen -G "$root/$build/conda-meta/$last-*" >/dev/null || micromamba install -y -q -p "$root/$build" -c conda-forge "${packages[@]}"
done
echo "$root"
