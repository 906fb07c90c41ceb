enable_language(CXX)
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 11)

set(GGML_VK_TEST_HOST "" CACHE PATH "A llama.cpp with its source in src/ and its libraries in host/")
set(GGML_VK_TEST_HOSTS_2023 "" CACHE STRING "Folders that each hold a ggml.c and ggml.h of 2023")
if(NOT GGML_VK_TEST_HOST OR NOT GGML_VK_TEST_HOSTS_2023)
    message(FATAL_ERROR "the C tests need hosts to compile against: run them with scripts/test c")
endif()

set(ggml_include ${GGML_VK_TEST_HOST}/src/ggml/include)
set(ggml_base ${GGML_VK_TEST_HOST}/host/libggml-base.so)
add_library(ggml-today INTERFACE)
target_include_directories(ggml-today SYSTEM INTERFACE ${ggml_include})
target_link_directories(ggml-today INTERFACE ${GGML_VK_TEST_HOST}/host)
target_link_libraries(ggml-today INTERFACE ${ggml_base} m)

# Adds the test NAME, and NAME-asan under AddressSanitizer.
function(add_c_test name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;ENVIRONMENT")
    foreach(test ${name} ${name}-asan)
        add_executable(${test} ${arg_SOURCES})
        add_dependencies(${test} ggml-vk-cargo)
        target_compile_options(${test} PRIVATE -Wall -Wextra -Werror)
        target_compile_definitions(${test} PRIVATE EXPECTED_VERSION="${PROJECT_VERSION}" LIBRARY="${library}")
        target_include_directories(${test} PRIVATE ${include_dir})
        target_link_libraries(${test} PRIVATE ${arg_LIBRARIES})
        target_link_options(${test} PRIVATE LINKER:--export-dynamic-symbol=dlclose)
        add_test(${test} ${test})
        set_tests_properties(${test} PROPERTIES ENVIRONMENT_MODIFICATION "${arg_ENVIRONMENT}")
    endforeach()
    # The validation layer leaks.
    set_property(TEST ${name}-asan APPEND PROPERTY ENVIRONMENT_MODIFICATION VK_INSTANCE_LAYERS=unset:)
    target_sources(${name}-asan PRIVATE ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/keep_drivers.c)
    target_compile_options(${name}-asan PRIVATE -fsanitize=address -g)
    target_link_options(${name}-asan PRIVATE -fsanitize=address)
endfunction()

# The loader's search stops at the first file with its name.
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/empty-loader/libvulkan.so.1 "")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/empty-loader/libvulkan.so "")

# A stand-in for the loader, which fakes cards, counts objects and fails calls.
find_file(REAL_VULKAN_LOADER libvulkan.so.1 PATHS ${CMAKE_C_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
set(fake_loader ${CMAKE_CURRENT_BINARY_DIR}/fake-loader)
add_custom_target(fake-vulkan-cargo
    COMMAND ${GGML_VK_CARGO} build --release --locked --example fake_vulkan --target-dir ${GGML_VK_CARGO_TARGET_DIR}
    COMMAND ${CMAKE_COMMAND} -E copy_if_different
        ${GGML_VK_CARGO_TARGET_DIR}/release/examples/libfake_vulkan.so ${fake_loader}/libvulkan.so.1
    BYPRODUCTS ${fake_loader}/libvulkan.so.1
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} VERBATIM)
# Two cargo commands in one folder would overwrite each other's library.
add_dependencies(ggml-vk-cargo fake-vulkan-cargo)

function(add_test_with_fake_cards name)
    add_c_test(${name} SOURCES ${name}.c ${ARGN}
        LIBRARIES ggml-today ggml-vk::ggml-vk -L${fake_loader} -l:libvulkan.so.1
        ENVIRONMENT LD_LIBRARY_PATH=set:${fake_loader} REAL_VULKAN_LOADER=set:${REAL_VULKAN_LOADER}
            GGML_VK_VISIBLE_DEVICES=unset: VK_INSTANCE_LAYERS=unset:)
endfunction()

add_test_with_fake_cards(devices)
add_test_with_fake_cards(reopen own_heap.c)
add_test_with_fake_cards(failing_driver)
add_c_test(errors SOURCES errors.c LIBRARIES ggml-today ggml-vk::ggml-vk)
add_c_test(plugin SOURCES plugin.c LIBRARIES ggml-today ggml-vk::ggml-vk)
add_c_test(placement SOURCES placement.c LIBRARIES ggml-today ggml-vk::ggml-vk)
add_c_test(unload SOURCES unload.c LIBRARIES ggml-today ${CMAKE_DL_LIBS})
add_c_test(unknown-host SOURCES unknown_host.c LIBRARIES ggml-today ggml-vk::ggml-vk)
add_c_test(other-numbering SOURCES other_numbering.c LIBRARIES ggml-today ggml-vk::ggml-vk ${CMAKE_DL_LIBS})
add_c_test(second-copy SOURCES second_copy.c LIBRARIES ggml-today ggml-vk::ggml-vk ${CMAKE_DL_LIBS})
add_c_test(leave SOURCES leave.c LIBRARIES ggml-today ggml ENVIRONMENT ASAN_OPTIONS=set:detect_leaks=0)
add_c_test(no-driver SOURCES no_loader.c LIBRARIES ggml-today ggml-vk::ggml-vk
    ENVIRONMENT HAS_LOADER=set:1 VK_DRIVER_FILES=set:${CMAKE_CURRENT_BINARY_DIR}/empty-loader)
add_c_test(no-loader SOURCES no_loader.c LIBRARIES ggml-today ggml-vk::ggml-vk
    ENVIRONMENT LD_LIBRARY_PATH=set:${CMAKE_CURRENT_BINARY_DIR}/empty-loader)
add_c_test(host-today SOURCES host_today.c llama.c LIBRARIES ggml-today ggml-cpu ggml-vk::ggml-vk)

find_package(Threads REQUIRED)
add_subdirectory(kernels)
add_c_test(threads SOURCES threads.c LIBRARIES ggml-today ggml-vk::ggml-vk Threads::Threads)
foreach(folder IN LISTS GGML_VK_TEST_HOSTS_2023)
    cmake_path(GET folder FILENAME ggml)
    add_library(${ggml} STATIC ${folder}/ggml.c)
    set_target_properties(${ggml} PROPERTIES C_STANDARD 11)
    target_compile_definitions(${ggml} PRIVATE _GNU_SOURCE=)
    target_compile_options(${ggml} PRIVATE -w)
    target_include_directories(${ggml} SYSTEM PUBLIC ${folder})
    target_link_libraries(${ggml} PUBLIC Threads::Threads m)
    add_c_test(host-${ggml} SOURCES host_2023.cpp llama.c LIBRARIES ${ggml} ggml-vk::2023)
endforeach()

add_test(exports ${CMAKE_CURRENT_SOURCE_DIR}/exports.sh ${library})
foreach(way find_package pkg-config FetchContent)
    add_test(example-by-${way} ${CMAKE_CURRENT_SOURCE_DIR}/packaging.sh
        ${way} ${PROJECT_BINARY_DIR} ${ggml_include} ${ggml_base} ${GGML_VK_CARGO_TARGET_DIR})
endforeach()
