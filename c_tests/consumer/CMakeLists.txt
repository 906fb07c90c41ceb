# A user's project, which packaging.sh copies out of the checkout with the example.
cmake_minimum_required(VERSION 3.22)
project(consumer C)

if(REPOSITORY)
    include(FetchContent)
    FetchContent_Declare(ggml-vk GIT_REPOSITORY ${REPOSITORY} GIT_TAG ${COMMIT})
    FetchContent_MakeAvailable(ggml-vk)
else()
    find_package(ggml-vk 0.1 REQUIRED)
endif()

add_executable(matmul matmul.c)
target_include_directories(matmul PRIVATE ${GGML_INCLUDE_DIR})
target_link_libraries(matmul PRIVATE ggml-vk::ggml-vk ${GGML_LIBRARY})
