#!/usr/bin/env bash
# packaging.sh WAY BUILD_FOLDER GGML_INCLUDE_FOLDER GGML_LIBRARY CARGO_TARGET_FOLDER
# Builds and runs the example as a project of its own, which gets ggml-vk by find_package, pkg-config or FetchContent.
set -euo pipefail
way=$1 build=$2 ggml_include=$3 ggml_library=$4 cargo_target=$5
source "$(dirname "$0")/../scripts/setup.sh"
work=$build/consumers/$way
mkdir -p "$work"
cp -u "$root/c_tests/consumer/CMakeLists.txt" "$root/examples/matmul.c" "$work"
cd "$work"

# Installs in one place and uses another, as a package manager may.
install_and_move() {
    rm -rf staged prefix build
    cmake --install "$build" --prefix "$work/staged"
    mv staged prefix
    [[ ! -e prefix/include/ggml-vulkan.h && -e prefix/include/ggml-vk-2023/ggml-vulkan.h ]]
}

build_with_cmake() {
    cmake -S . -B build -DGGML_INCLUDE_DIR="$ggml_include" -DGGML_LIBRARY="$ggml_library" "$@"
    cmake --build build
}

case $way in
find_package)
    install_and_move
    build_with_cmake -DCMAKE_PREFIX_PATH="$work/prefix"
    ;;
pkg-config)
    install_and_move
    PKG_CONFIG_PATH=$(dirname "$(find prefix -name ggml-vk.pc)")
    export PKG_CONFIG_PATH
    read -ra flags < <(pkg-config --cflags --libs ggml-vk)
    mkdir build
    cc -std=c99 -Wall -Wextra -Werror -o build/matmul matmul.c -I"$ggml_include" "$ggml_library" "${flags[@]}" \
        -Wl,-rpath,"$(pkg-config --variable=libdir ggml-vk):$(dirname "$ggml_library")"
    read -ra flags < <(pkg-config --cflags ggml-vk-2023)
    c++ -std=c++11 -Wall -Wextra -Werror -fsyntax-only "${flags[@]}" -I"$ggml_include" -x c++ - \
        <<<$'#include <ggml-vulkan.h>\nggml_vk_memory memory = ggml_vk_allocate(1);'
    ;;
FetchContent)
    commit=$(snapshot "$work/repository.git")
    # The shader compiler takes minutes to build: start from the dependencies that are built already.
    [[ -d cargo ]] || { mkdir cargo && cp -a "$cargo_target/release" cargo; }
    build_with_cmake -DREPOSITORY="file://$work/repository.git" -DCOMMIT="$commit" \
        -DGGML_VK_CARGO_TARGET_DIR="$work/cargo"
    ;;
esac

[[ $(build/matmul) == "4 12" ]]
