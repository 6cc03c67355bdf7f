# Sourced by the build, test and CI scripts. Moves to the root of the checkout.
# shellcheck shell=bash

set -euo pipefail
umask 022
cd -P "$(dirname "${BASH_SOURCE[0]}")/../.."

# shellcheck disable=SC2034 # The sourcing scripts use these.
readonly python=/usr/bin/python3 cache=${XDG_CACHE_HOME:-~/.cache}/devgate

# Lets a clone in another directory reuse this one's objects.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1

passed=0 failed=0 skipped=0

heading() { printf '\n== %s\n' "$*"; }

warn() { echo "${0##*/}: $*" >&2; }

die() {
  warn "$@"
  exit 1
}

# Runs a command and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  echo "$output" >&2
  return 1
}

apt_get() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  quietly "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get --yes -o DPkg::Lock::Timeout=300 "$@" </dev/null
}

# install_packages LIST...: installs what is missing from each tools/dev/LIST.packages.
install_packages() {
  local list package missing=()
  command -v dpkg-query >/dev/null ||
    die "this needs Debian 12; elsewhere, install tools/dev/*.packages and use Meson directly"
  for list; do
    while read -r package; do
      dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
        grep -x installed >/dev/null || missing+=("$package")
    done < <(grep -v '^#' "tools/dev/$list.packages")
  done
  ((${#missing[@]})) || return 0

  heading "Installing ${missing[*]}"
  # One broken source fails the update, though the others may have all that is needed.
  apt_get update || warn "could not update apt's lists"
  apt_get install --no-install-recommends "${missing[@]}" ||
    die "could not install packages; as root, run:" \
      "apt-get update && apt-get install --no-install-recommends ${missing[*]}"
}

# Debian 12 has no kubelet, so Kubernetes comes from conda-forge. Fails if there is no micromamba.
install_kubernetes() {
  local version=1.34.3 dir=$cache/kubernetes
  [[ -e $dir/$version ]] || command -v micromamba >/dev/null || return
  install_packages kubernetes
  [[ -e $dir/$version ]] && return
  heading "Installing Kubernetes $version in $dir"
  quietly micromamba create --yes --prefix "$dir" --override-channels --channel conda-forge \
    kubernetes-{node,server,client}=$version etcd && touch "$dir/$version"
}

# conda-forge's cuda-compat has NVIDIA's libcuda, which loads with no GPU. Fails with no micromamba.
install_libcuda() {
  local version=13.2 dir=$cache/cuda
  [[ -e $dir/$version ]] && return
  command -v micromamba >/dev/null || return
  heading "Installing cuda-compat $version in $dir"
  quietly micromamba create --yes --prefix "$dir" --override-channels --channel conda-forge \
    cuda-compat=$version && touch "$dir/$version"
}

# Debian 12 has only ROCm 5, so later releases come from conda-forge. Fails with no micromamba.
install_rocm() {
  local hip=6.3.3 smi=7.0.2 dir=$cache/rocm
  [[ -e $dir/$hip-$smi ]] && return
  command -v micromamba >/dev/null || return
  heading "Installing HIP $hip and rocm-smi $smi in $dir"
  quietly micromamba create --yes --prefix "$dir" --override-channels --channel conda-forge \
    hip-runtime-amd=$hip rocm-smi=$smi && touch "$dir/$hip-$smi"
}

# Only Debian 13 has amdsmi's library and a rocminfo of ROCm 6. They are unpacked with their libc.
unpack_rocm_tools() {
  local dir=$cache/rocm-tools mirror archive
  [[ -e $dir/complete ]] && return
  heading "Unpacking Debian 13's amdsmi and rocminfo in $dir"
  # shellcheck disable=SC2016 # apt expands it.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Codename: bookworm')
  rm -rf "$dir" && mkdir -p "$dir/apt/partial" || return
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror%%$'\n'*} trixie main" \
    >"$dir/apt/sources.list"
  local apt=(env -C "$dir/apt" apt-get -o "Dir::Etc::SourceList=$dir/apt/sources.list"
    -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$dir/apt" -o "Dir::Cache=$dir/apt"
    -o Dir::State::Status=/dev/null -o APT::Get::List-Cleanup=false)
  quietly "${apt[@]}" update || return
  quietly "${apt[@]}" download amd-smi libamd-smi0 libamd-smi-dev libc6 rocminfo || return
  for archive in "$dir"/apt/*.deb; do dpkg-deb --extract "$archive" "$dir" || return; done
  rm -r "$dir/apt" && touch "$dir/complete"
}

# configure DIRECTORY [MESON_OPTION...]
configure() {
  if [[ ! -f $1/build.ninja ]]; then
    quietly meson setup "$@"
  elif (($# > 1)); then
    quietly meson configure "$@"
  fi
}

# build DIRECTORY [MESON_OPTION...]
build() {
  heading "Building $1"
  configure "$@" && ninja -C "$1" -j"$(nproc)"
}

# One build serves the sanitized tests and the fuzzers, so it takes clang, which has libFuzzer.
# The runtime is shared so that Python can load it before libdevgate.
build_sanitized() {
  local runtime link
  runtime=$(clang-22 -print-file-name=libclang_rt.asan-x86_64.so)
  link="-w -shared-libsan -Wl,-rpath,${runtime%/*}"
  CC="ccache clang-22" CXX="ccache clang++-22" build build/sanitized -Dfuzz=true \
    -Db_sanitize=address,undefined -Db_lundef=false -Doptimization=1 -Dwarning_level=0 \
    -Dcpp_args=-w "-Dc_link_args=$link" "-Dcpp_link_args=$link"
}

# The EXIT trap of a script that counts results, so that even an early exit ends in the totals.
report_totals() {
  local status=$?
  if ((failed == 0 && (status != 0 || passed + skipped == 0))); then failed=1; fi
  printf '\n%d passed, %d failed' "$passed" "$failed"
  ((skipped == 0)) || printf ', %d skipped' "$skipped"
  echo
  exit $((failed > 0))
}
