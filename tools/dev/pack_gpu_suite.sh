#!/bin/bash
# Packs a build and the GPU suite for a host that has another distribution and no package access.
# usage: pack_gpu_suite.sh BUILD ARCHIVE    (both absolute)

# shellcheck source=tools/dev/common.sh
source "$(dirname "$(realpath "$0")")/common.sh"

readonly dir=$1 archive=$2 limit=$((50 << 20))
# These must match the host's loader, or its libstdc++.
readonly host_libraries='/(ld-linux-x86-64|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so[.0-9]*$'

# Lists the libraries that these files load, but for the host's own.
libraries() { ldd "$@" | awk '$2 == "=>" { print $3 }' | grep -Ev "$host_libraries" | sort -u; }

install_packages gpu
stage=$(realpath "$(mktemp -d)")
trap 'rm -rf "$stage"' EXIT
readonly top=$stage/devgate-gpu programs=$stage/devgate-gpu/programs
mkdir -p "$programs"

dynamic=()
for file in "$dir"/{tools/{devgate*,libdevgate-{admin,sim}.so},client/libdevgate{.so.?,-grpc.so}}; do
  [[ -d $file || $file == */devgate-kubelet-plugin ]] && continue
  strip -o "$programs/${file##*/}" "$file"
  if [[ $(readelf --dynamic "$file") == *NEEDED* ]]; then dynamic+=("$programs/${file##*/}"); fi
done
# Sandboxes load a copy of this one from elsewhere, so it can have no use for an RPATH.
strip -o "$programs/libdevgate-preload.so" "$dir/client/preload/libdevgate-preload.so"

libraries "${dynamic[@]}" | xargs cp --dereference --target-directory "$programs"
# Unlike a RUNPATH, an RPATH also finds the libraries' own libraries.
# shellcheck disable=SC2016 # The loader expands it.
patchelf --force-rpath --set-rpath '$ORIGIN' "${dynamic[@]}"
outside=$(libraries "${dynamic[@]}" | grep -v "^$programs/" || true)
[[ -z $outside ]] || die "the packed programs would still load: $outside"

cp --recursive --parents tools/test-gpu tools/dev/common.sh tests/gpu "$top"
mkdir -p "$(dirname "$archive")"
tar --create --file "$archive" --use-compress-program 'gzip -1' --directory "$stage" \
  --exclude __pycache__ --owner 0 --group 0 --mode a+rX,go-w devgate-gpu
size=$(stat --format %s "$archive")
((size < limit)) || die "$archive has $((size >> 20)) MiB, and must have under $((limit >> 20))"
echo "$archive has $((size >> 20)) MiB. Unpack it, and run devgate-gpu/tools/test-gpu as root."
