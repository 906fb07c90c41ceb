cmake_minimum_required(VERSION 3.22)

file(STRINGS Cargo.toml version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9.]+" version "${version}")
project(ggml-vk VERSION ${version} DESCRIPTION "A fast Vulkan back end for ggml" LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

find_program(GGML_VK_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin")
if(NOT GGML_VK_CARGO)
    message(FATAL_ERROR "ggml-vk is built with cargo, which was not found: install Rust (https://rustup.rs)")
endif()
set(GGML_VK_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")
option(GGML_VK_TESTS "Build the C tests, which need the hosts that scripts/test downloads" OFF)

set(soname libggml_vk.so.${PROJECT_VERSION_MAJOR})
set(library ${PROJECT_BINARY_DIR}/lib/${soname})
set(c_headers include/ggml_vk.h include/ggml_vk_host.h)

# Only cargo knows whether the library is stale, so it always runs.
add_custom_target(ggml-vk-cargo ALL
    COMMAND ${GGML_VK_CARGO} rustc --release --locked --package ggml-vk --lib
        --target-dir ${GGML_VK_CARGO_TARGET_DIR} -- -C link-arg=-Wl,-soname,${soname}
    COMMAND ${CMAKE_COMMAND} -E copy_if_different ${GGML_VK_CARGO_TARGET_DIR}/release/libggml_vk.so ${library}
    BYPRODUCTS ${library}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    USES_TERMINAL VERBATIM)

# Today's ggml has a ggml-vulkan.h of its own, so ours gets a folder that only ggml-vk::2023 puts on the include path.
foreach(header IN LISTS c_headers)
    configure_file(${header} ${header} COPYONLY)
endforeach()
configure_file(include/ggml-vulkan.h include/ggml-vk-2023/ggml-vulkan.h COPYONLY)

set(include_dir ${PROJECT_BINARY_DIR}/include)
set(scope GLOBAL)
include(cmake/ggml-vk-targets.cmake)
add_dependencies(ggml-vk::ggml-vk ggml-vk-cargo)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ggml-vk)
configure_package_config_file(cmake/ggml-vk-config.cmake.in ggml-vk-config.cmake
    INSTALL_DESTINATION ${package_dir} PATH_VARS CMAKE_INSTALL_LIBDIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file(ggml-vk-config-version.cmake COMPATIBILITY SameMajorVersion)
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ggml-vk.pc.in ggml-vk.pc @ONLY)
configure_file(cmake/ggml-vk-2023.pc.in ggml-vk-2023.pc @ONLY)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
file(CREATE_LINK ${soname} ${PROJECT_BINARY_DIR}/lib/libggml_vk.so SYMBOLIC)

install(PROGRAMS ${library} ${PROJECT_BINARY_DIR}/lib/libggml_vk.so TYPE LIB)
install(DIRECTORY ${include_dir}/ TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/ggml-vk.pc ${PROJECT_BINARY_DIR}/ggml-vk-2023.pc
    DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(FILES ${PROJECT_BINARY_DIR}/ggml-vk-config.cmake ${PROJECT_BINARY_DIR}/ggml-vk-config-version.cmake
    cmake/ggml-vk-targets.cmake DESTINATION ${package_dir})

if(GGML_VK_TESTS)
    enable_testing()
    add_subdirectory(c_tests)
endif()
