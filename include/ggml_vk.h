// ggml-vk: runs ggml graphs on a Vulkan device.
//
// Threads: every function may be called from any thread at any time. Calls take turns, and each has finished its work
// on the device when it returns. A function's comment names any memory that other threads must leave alone meanwhile.
//
// Ownership: pointer arguments are only borrowed for the call, unless the function's comment says otherwise.
//
// Errors: a function that fails returns false, null or zeros, logs why, and sets ggml_vk_last_error.

#ifndef GGML_VK_H
#define GGML_VK_H

// Generated from src/api by scripts/header.

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// ggml-vulkan.h includes this header in a namespace, and has declared these outside it.
#ifndef GGML_VK_2023_H
struct ggml_tensor;
struct ggml_cgraph;
struct ggml_kompute_context;
#endif

// Receives one line of the log, with its newline. Levels: 1 debug, 2 information, 3 warning, 4 error.
typedef void (*ggml_vk_log_callback)(int level, const char *text, void *user_data);

// Gives the name of a value of one of ggml's enums, as a string literal, or null.
typedef const char *(*ggml_vk_name_of)(int value);

// Describes the ggml that a program was compiled with. `ggml_vk_this_host` in `ggml_vk_host.h` fills it in.
//
// Each `_at` is the offset of a field of `struct ggml_tensor`, and each function does what ggml's of that name does.
struct ggml_vk_host {
    // Whether SCALE takes a tensor, and ROPE `n_past`.
    bool has_2023_ops;
    size_t type_at;
    size_t ne_at;
    size_t nb_at;
    size_t op_at;
    size_t op_params_at;
    // In 32-bit words.
    size_t op_params_count;
    size_t src_at;
    size_t src_count;
    size_t data_at;
    // Zero if tensors have no flags.
    size_t flags_at;
    ggml_vk_name_of type_name;
    ggml_vk_name_of op_name;
    ggml_vk_name_of unary_op_name;
    // Null if there is no GLU op.
    ggml_vk_name_of glu_op_name;
    int (*graph_n_nodes)(const void *graph);
    const void *const *(*graph_nodes)(const void *graph);
};

// What `ggml_vk_allocate` gives. It may be copied freely, and is freed once through any copy.
struct ggml_vk_memory {
    // The CPU's copy.
    void *data;
    size_t size;
    // Identifies the memory to the library.
    size_t handle;
};

// Describes a device. Whoever receives one passes it to `ggml_vk_device_destroy`.
struct ggml_vk_device {
    // Its position in the Vulkan loader's list, for `ggml_vk_init_device`.
    int index;
    // A `VkPhysicalDeviceType`: 0 other, 1 integrated, 2 discrete, 3 virtual, 4 software.
    int type;
    // Its memory, in bytes.
    size_t heapSize;
    // The second and later devices with one name end in " (2)", " (3)" and so on.
    const char *name;
    // "nvidia", "amd", "intel" or "unknown". The string is static.
    const char *vendor;
    int subgroupSize;
    // What `ggml_vk_aligned_offset` rounds to.
    uint64_t bufferAlignment;
    // The most bytes that one `ggml_vk_allocate` can give.
    uint64_t maxAlloc;
};

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as "0.1.0". The string is static.
const char *ggml_vk_version(void);

// Why the last call that failed on this thread did so, or "" if none has. Calls that succeed leave it alone.
//
// The library owns the string, which is valid until the next failure on this thread.
const char *ggml_vk_last_error(void);

// Sends the log to `callback`. With null, as at the start, warnings and errors go to standard error.
//
// The callback may run on any thread that uses the library, and must not call it. `text` is only lent. `user_data`
// stays the caller's, and must be valid until the callback is replaced and the calls then under way have returned.
void ggml_vk_set_log_callback(ggml_vk_log_callback callback, void *user_data);

// Makes an empty context, which needs no device yet. The caller passes it to `ggml_vk_free`.
struct ggml_kompute_context *ggml_vk_init(void);

// Frees a context, but not its buffers. Null is ignored, and freeing one again fails harmlessly.
bool ggml_vk_free(struct ggml_kompute_context *ctx);

// Whether a context exists that was made since the last `ggml_vk_free_device`.
bool ggml_vk_using_vulkan(void);

// Tells the context which ggml its tensors and graphs come from: pass `ggml_vk_this_host()`. Only programs that link
// ggml statically, or one from before July 2025, need to. Other contexts find their ggml by themselves.
//
// The struct is copied. Its functions must stay loaded while the context is used.
bool ggml_vk_set_host(struct ggml_kompute_context *ctx, const struct ggml_vk_host *host);

// Lets the context's tensors lie in `memory`, which stays the caller's. `name` is not used, and may be null.
bool ggml_vk_add_buffer(struct ggml_kompute_context *ctx, const char *name, const struct ggml_vk_memory *memory);

// Copies all the context's buffers to the device. No other thread may write them meanwhile.
bool ggml_vk_h2d_all(struct ggml_kompute_context *ctx);

// Whether `ggml_vk_h2d_all` has ever succeeded on this context.
bool ggml_vk_has_h2d_all(struct ggml_kompute_context *ctx);

// Copies all the context's buffers from the device, over whatever the CPU has written since they were uploaded. No
// other thread may use them meanwhile.
bool ggml_vk_d2h_all(struct ggml_kompute_context *ctx);

// Copies a tensor to the device, from its first byte to its last. No other thread may write it meanwhile.
bool ggml_vk_h2d_tensor(struct ggml_kompute_context *ctx, const struct ggml_tensor *tensor);

// Copies a tensor from the device, from its first byte to its last. If the device fails, fills it with NaN. No other
// thread may use it meanwhile.
bool ggml_vk_d2h_tensor(struct ggml_kompute_context *ctx, const struct ggml_tensor *tensor);

// Runs a graph on the device's copies of its tensors, and waits for it. Nothing is copied either way. The graph is
// only borrowed, and no other thread may change it meanwhile.
//
// After a failure some nodes may have run. The last node, and any flagged as an output, then download as NaN.
bool ggml_vk_graph_compute(struct ggml_kompute_context *ctx, const struct ggml_cgraph *graph);

// Whether the Vulkan loader is installed. There may still be no device.
bool ggml_vk_has_vulkan(void);

// Lists the devices that have at least `memory_required` bytes, and sets `*count`: discrete cards, integrated ones,
// then software, and within each the one with most memory first. Returns null if there are none.
//
// The caller passes each entry to `ggml_vk_device_destroy`, and then the array to `free`.
struct ggml_vk_device *ggml_vk_available_devices(size_t memory_required, size_t *count);

// Fills `*device` with the first of `ggml_vk_available_devices` that `name` matches, and opens nothing. "gpu" matches
// any device, "nvidia", "amd" and "intel" match by vendor, and anything else by name. Letter case and surrounding
// spaces do not matter.
//
// On success the caller passes `device` to `ggml_vk_device_destroy`. On failure it is left alone.
bool ggml_vk_get_device(struct ggml_vk_device *device, size_t memory_required, const char *name);

// Frees the name in `*device` and sets it to null. The struct stays the caller's, and no device is closed. Null is
// ignored.
void ggml_vk_device_destroy(struct ggml_vk_device *device);

// Opens the device with this `index`, for the whole process. Another that is open is closed as by
// `ggml_vk_free_device`, but only if this succeeds.
bool ggml_vk_init_device(int index);

// Like `ggml_vk_init_device`, for the device that `ggml_vk_get_device` would choose. `name` is only borrowed.
bool ggml_vk_init_device_by_name(size_t memory_required, const char *name);

// Whether a device is open.
bool ggml_vk_has_device(void);

// The open device, which the caller passes to `ggml_vk_device_destroy`. With none open, all zeros and nulls.
struct ggml_vk_device ggml_vk_current_device(void);

// Closes the open device, or returns false if there is none. What `ggml_vk_allocate` gave can no longer be used on
// any device, but stays valid for the CPU until `ggml_vk_free_memory`.
bool ggml_vk_free_device(void);

// Rounds `offset` down to the open device's `bufferAlignment`, or gives 0 if none is open. Tensors need not be aligned
// so.
size_t ggml_vk_aligned_offset(size_t offset);

// Allocates `size` bytes, not zeroed, for the CPU and the open device. On failure every field is zero.
//
// `data` is ordinary cached memory, aligned to at least 64 bytes. The device has a copy of its own, which the
// `h2d` and `d2h` functions update, except that an integrated GPU uses `data` itself. The caller passes the result
// to `ggml_vk_free_memory`.
struct ggml_vk_memory ggml_vk_allocate(size_t size);

// Frees both copies, before or after the device is closed, and takes the memory out of every context. The struct is
// left as it is, and freeing it again fails harmlessly.
bool ggml_vk_free_memory(const struct ggml_vk_memory *memory);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GGML_VK_H */
