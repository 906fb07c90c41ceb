#!/usr/bin/env bash
# exports.sh LIBRARY: it has a SONAME, exports only ggml_* names, and needs neither Vulkan nor ggml to load.
set -euo pipefail

fail() { echo "$*" >&2 && exit 1; }
exported=$(nm -D --defined-only --format=just-symbols "$1")
imported=$(nm -D --undefined-only --format=just-symbols "$1")
dynamic=$(readelf -d "$1")

grep -qx ggml_vk_graph_compute <<<"$exported" || fail "the C interface is not exported"
! grep -v '^ggml_' <<<"$exported" || fail "those are exported"
! grep -E '^(ggml_|vk[A-Z])' <<<"$imported" || fail "those are imported"
! grep -E 'NEEDED.*(vulkan|ggml)' <<<"$dynamic" || fail "those are linked"
grep -q 'SONAME.*libggml_vk\.so\.[0-9]' <<<"$dynamic" || fail "it has no SONAME"
