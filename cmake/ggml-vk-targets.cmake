# The targets of both a build tree and an installed package. Takes library, soname, include_dir and scope.

add_library(ggml-vk::ggml-vk SHARED IMPORTED ${scope})
set_target_properties(ggml-vk::ggml-vk PROPERTIES
    IMPORTED_LOCATION "${library}"
    IMPORTED_SONAME "${soname}"
    INTERFACE_INCLUDE_DIRECTORIES "${include_dir}")

add_library(ggml-vk::2023 INTERFACE IMPORTED ${scope})
set_target_properties(ggml-vk::2023 PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${include_dir}/ggml-vk-2023"
    INTERFACE_LINK_LIBRARIES ggml-vk::ggml-vk)
