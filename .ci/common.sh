# What .ci/run and .ci/full share. Both keep their builds outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

cache="${XDG_CACHE_HOME:-$HOME/.cache}/exp-ci"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$cache/target}"
export INSTA_UPDATE=no PYTHONDONTWRITEBYTECODE=1
unset UPDATE_DOCS

exp="$CARGO_TARGET_DIR/release/exp"
python="${EXP_PEER:-$HOME/.cache/exp-peer}/mkl/readers/bin/python"
linters="$cache/linters"
# One build has both kinds of GPU, and clippy as its compiler. It replaces $exp until the next plain build.
with_gpus=(--config .ci/gpu.toml --release --locked --features cuda,wgpu)

step() { printf '\n== %s (after %d s)\n' "$*" "$SECONDS"; }

install_packages() {
    if ! dpkg --status "$@" >/dev/null 2>&1; then
        local as_root=()
        [ "$(id -u)" = 0 ] || as_root=(sudo)
        "${as_root[@]}" apt-get update -qq
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
    fi
}

install() {
    install_packages dataset-fashion-mnist g++ libvulkan1 mesa-vulkan-drivers chromium fonts-dejavu-core \
        openmpi-bin mpich libpmix-dev iproute2 slurmctld slurmd slurm-client slurmdbd mariadb-server munge squid microsocks
    tests/peer/setup.sh mkl readers
    [ -x "$linters/bin/pip" ] || python3 -m venv "$linters"
    "$linters/bin/pip" install --quiet --disable-pip-version-check mypy==2.5.0 ruff==0.17.8 nvidia-cuda-nvrtc==13.0.88 \
        impi-rt==2021.19.3
}
