# A llama.cpp that comes without programs, as in the crate llama-cpp-sys-2, with one of our own.
cmake_minimum_required(VERSION 3.25)
project(crate-host C CXX)

set(BUILD_SHARED_LIBS ON)
# Unoptimised, since the device does the work.
set(CMAKE_BUILD_TYPE None)
add_subdirectory(${LLAMA_SOURCE} llama.cpp EXCLUDE_FROM_ALL)
# Compiled as one, which saves minutes. Two repeat the names of others' functions.
file(GLOB models ${LLAMA_SOURCE}/src/models/*.cpp)
list(FILTER models EXCLUDE REGEX "gemma3n|qwen3next")
set_source_files_properties(${models} TARGET_DIRECTORY llama PROPERTIES UNITY_GROUP models)
set_target_properties(llama PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)

add_executable(complete complete.c)
target_compile_options(complete PRIVATE -Wall -Wextra -Werror)
target_link_libraries(complete llama)
