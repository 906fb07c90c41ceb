// With no usable libvulkan.so.1, or no driver behind it, both interfaces load and find no device.

#include <string.h>

#include "check.h"
#include "ggml-vulkan.h"
#include "ggml_vk.h"

int main(void) {
    size_t count = 1;
    CHECK(ggml_vk_has_vulkan() == (getenv("HAS_LOADER") != NULL));
    CHECK(!ggml_vk_available_devices(0, &count) && count == 0);
    CHECK(!ggml_vk_init_device(0) && !ggml_vk_init_device_by_name(0, "gpu") && !ggml_vk_has_device());
    CHECK(strstr(ggml_vk_last_error(), "Vulkan"));

    CHECK(ggml_backend_vk_get_device_count() == 0);
    CHECK(ggml_backend_reg_dev_count(ggml_backend_vk_reg()) == 0);
    CHECK(!ggml_backend_vk_init(0) && !ggml_backend_vk_buffer_type(0) && !ggml_backend_vk_host_buffer_type());
}
