// The C++ interface of the Kompute-era Vulkan back end (September 2023), inline over ggml_vk.h, which documents each
// function. A source file includes this header or that one, not both: they give the same names to different structs.

#ifndef GGML_VK_2023_H
#define GGML_VK_2023_H

#ifdef GGML_VK_H
#error "include ggml-vulkan.h or ggml_vk.h, not both"
#endif

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

#include "ggml.h"

struct ggml_kompute_context;

// The headers that this one includes are already in, above.
namespace ggml_vk_c {
#include "ggml_vk_host.h"
}

namespace vk {
class Buffer;
class DeviceMemory;
}

struct ggml_vk_memory {
    void *data = nullptr;
    size_t size = 0;
    // Non-null once allocated, which hosts rely on, but no Vulkan object. The other three stay null.
    vk::DeviceMemory *primaryMemory = nullptr;
    vk::Buffer *primaryBuffer = nullptr;
    vk::DeviceMemory *stagingMemory = nullptr;
    vk::Buffer *stagingBuffer = nullptr;
};

struct ggml_vk_device {
    int index = 0;
    int type = 0;
    size_t heapSize = 0;
    std::string name;
    std::string vendor;
};

namespace ggml_vk_detail {

inline ggml_vk_device take(ggml_vk_c::ggml_vk_device from) {
    ggml_vk_device device;
    device.index = from.index;
    device.type = from.type;
    device.heapSize = from.heapSize;
    device.name = from.name ? from.name : "";
    device.vendor = from.vendor ? from.vendor : "";
    ggml_vk_c::ggml_vk_device_destroy(&from);
    return device;
}

inline ggml_vk_c::ggml_vk_memory to_c(const ggml_vk_memory &memory) {
    return {memory.data, memory.size, reinterpret_cast<size_t>(memory.primaryMemory)};
}

}

inline bool ggml_vk_has_vulkan() { return ggml_vk_c::ggml_vk_has_vulkan(); }
inline bool ggml_vk_has_device() { return ggml_vk_c::ggml_vk_has_device(); }
inline bool ggml_vk_using_vulkan() { return ggml_vk_c::ggml_vk_using_vulkan(); }
inline bool ggml_vk_free_device() { return ggml_vk_c::ggml_vk_free_device(); }
inline size_t ggml_vk_aligned_offset(size_t offset) { return ggml_vk_c::ggml_vk_aligned_offset(offset); }

inline std::vector<ggml_vk_device> ggml_vk_available_devices(size_t memoryRequired) {
    std::vector<ggml_vk_device> devices;
    if (ggml_vk_has_vulkan()) {
        size_t count = 0;
        ggml_vk_c::ggml_vk_device *list = ggml_vk_c::ggml_vk_available_devices(memoryRequired, &count);
        for (size_t i = 0; i < count; i++) {
            devices.push_back(ggml_vk_detail::take(list[i]));
        }
        std::free(list);
    }
    return devices;
}

// Throws std::runtime_error if the device cannot be opened.
inline bool ggml_vk_init_device(int device) {
    if (!ggml_vk_c::ggml_vk_init_device(device)) {
        throw std::runtime_error(ggml_vk_c::ggml_vk_last_error());
    }
    return true;
}

inline bool ggml_vk_init_device(const ggml_vk_device &device) { return ggml_vk_init_device(device.index); }

// As in 2023, a name that matches nothing still gives true if a device was open before.
inline bool ggml_vk_init_device(size_t memoryRequired, const std::string &device) {
    if (device.empty()) {
        return false;
    }
    return ggml_vk_c::ggml_vk_init_device_by_name(memoryRequired, device.c_str()) || ggml_vk_has_device();
}

inline ggml_vk_device ggml_vk_current_device() {
    return ggml_vk_has_device() ? ggml_vk_detail::take(ggml_vk_c::ggml_vk_current_device()) : ggml_vk_device();
}

// Throws std::runtime_error on failure.
inline ggml_vk_memory ggml_vk_allocate(size_t size) {
    const ggml_vk_c::ggml_vk_memory from = ggml_vk_c::ggml_vk_allocate(size);
    if (!from.data) {
        throw std::runtime_error(ggml_vk_c::ggml_vk_last_error());
    }
    ggml_vk_memory memory;
    memory.data = from.data;
    memory.size = from.size;
    memory.primaryMemory = reinterpret_cast<vk::DeviceMemory *>(from.handle);
    return memory;
}

inline void ggml_vk_free_memory(ggml_vk_memory &memory) {
    const ggml_vk_c::ggml_vk_memory to = ggml_vk_detail::to_c(memory);
    ggml_vk_c::ggml_vk_free_memory(&to);
}

inline ggml_kompute_context *ggml_vk_init() {
    ggml_kompute_context *ctx = ggml_vk_c::ggml_vk_init();
    ggml_vk_c::ggml_vk_set_host(ctx, ggml_vk_c::ggml_vk_this_host());
    return ctx;
}

inline void ggml_vk_add_buffer(ggml_kompute_context *ctx, const char *name, const ggml_vk_memory &memory) {
    const ggml_vk_c::ggml_vk_memory to = ggml_vk_detail::to_c(memory);
    ggml_vk_c::ggml_vk_add_buffer(ctx, name, &to);
}

inline void ggml_vk_free(ggml_kompute_context *ctx) { ggml_vk_c::ggml_vk_free(ctx); }
inline bool ggml_vk_has_h2d_all(ggml_kompute_context *ctx) { return ggml_vk_c::ggml_vk_has_h2d_all(ctx); }
inline void ggml_vk_h2d_all(ggml_kompute_context *ctx) { ggml_vk_c::ggml_vk_h2d_all(ctx); }
inline void ggml_vk_d2h_all(ggml_kompute_context *ctx) { ggml_vk_c::ggml_vk_d2h_all(ctx); }
inline void ggml_vk_h2d_tensor(ggml_kompute_context *ctx, ggml_tensor *t) { ggml_vk_c::ggml_vk_h2d_tensor(ctx, t); }
inline void ggml_vk_d2h_tensor(ggml_kompute_context *ctx, ggml_tensor *t) { ggml_vk_c::ggml_vk_d2h_tensor(ctx, t); }

// A failure is logged, and the graph's result then downloads as NaN.
inline void ggml_vk_graph_compute(ggml_kompute_context *ctx, ggml_cgraph *graph) {
    ggml_vk_c::ggml_vk_graph_compute(ctx, graph);
}

#endif
