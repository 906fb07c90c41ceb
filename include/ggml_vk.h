// ggml-vk: runs ggml graphs on a Vulkan device.
//
// Threads: every function may be called from any thread at any time. Calls take turns, and each has finished its work
// on the device when it returns, except ggml_vk_sequence_start. A function's comment names any memory that other
// threads must leave alone meanwhile.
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

struct ggml_vk_kernel;
struct ggml_vk_sequence;

// Vulkan's own types, so that this header does not need Vulkan's. A VkDevice is a pointer to a VkDevice_T, and so on.
struct VkBuffer_T;
struct VkDevice_T;
struct VkDeviceCreateInfo;
struct VkImage_T;
struct VkImageView_T;
struct VkInstance_T;
struct VkPhysicalDevice_T;
struct VkQueue_T;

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

// What to put in a `VkDeviceCreateInfo`, for all the speed that the library can get from the device.
struct ggml_vk_requirements {
    // For `ppEnabledExtensionNames`.
    const char *const *extensions;
    uint32_t extension_count;
    // For `pNext`: a `VkPhysicalDeviceFeatures2` and its chain, in which the caller may turn on more.
    void *features;
};

// A Vulkan device, and the queue of it that the library uses.
struct ggml_vk_handles {
    struct VkInstance_T *instance;
    struct VkPhysicalDevice_T *physical_device;
    struct VkDevice_T *device;
    struct VkQueue_T *queue;
    uint32_t queue_family;
};

// Some bytes of a `ggml_vk_memory`, or the whole of an image. It owns nothing, and may be filled in by hand.
struct ggml_vk_range {
    // The memory's `handle`.
    size_t handle;
    size_t offset;
    size_t size;
};

// The Vulkan objects behind a range. Those of a buffer are zero for an image, and the other way round.
struct ggml_vk_objects {
    // For storage, transfers and addresses.
    struct VkBuffer_T *buffer;
    // Of the range, in `buffer`.
    uint64_t offset;
    // Of the range, for shaders.
    uint64_t address;
    // For storage, transfers and, if its format allows, sampling. It must be left in `VK_IMAGE_LAYOUT_GENERAL`.
    struct VkImage_T *image;
    struct VkImageView_T *view;
};

// One launch of a kernel. Whatever it points to is copied when it is recorded.
struct ggml_vk_dispatch {
    struct ggml_vk_kernel *kernel;
    // The count of workgroups in x, y and z, each at least 1.
    uint32_t groups[3];
    // Argument `i` goes to binding `i` of descriptor set 0.
    const struct ggml_vk_range *arguments;
    size_t argument_count;
    // Specialisation constants of 4 bytes each: value `i` goes to `constant_id = i`. Later ones keep their defaults.
    const void *constants;
    size_t constant_count;
    // As many bytes as the kernel's block of push constants has.
    const void *push_constants;
    size_t push_size;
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

// Closes the open device, or returns false if there is none. It waits for running sequences, and frees every kernel
// and sequence. Memory can no longer be used on any device, but stays valid for the CPU until `ggml_vk_free_memory`.
bool ggml_vk_free_device(void);

// Rounds `offset` down to the open device's `bufferAlignment`, or gives 0 if none is open. Tensors need not be aligned
// so.
size_t ggml_vk_aligned_offset(size_t offset);

// Says what to create a device with, for `ggml_vk_adopt_device`. Fails if the library cannot use the physical device.
// The instance must have an `apiVersion` of 1.2 or later.
//
// The library owns what `*requirements` points to, which is valid until this thread calls this again or ends.
bool ggml_vk_get_requirements(struct VkInstance_T *instance,
                              struct VkPhysicalDevice_T *physical_device,
                              struct ggml_vk_requirements *requirements);

// Like `ggml_vk_init_device`, on the caller's own device. `created_with` is what `vkCreateDevice` was given: the
// library uses only what that turned on, and fails if something that it needs is off. The instance must have an
// `apiVersion` of 1.2 or later, and the queue must be able to compute.
//
// The library never destroys these handles, which must stay valid until `ggml_vk_free_device`. It submits to the
// queue only during calls, so no other thread may use the queue while any call is under way.
bool ggml_vk_adopt_device(const struct ggml_vk_handles *handles, const struct VkDeviceCreateInfo *created_with);

// Gives the handles of the open device, which are valid until it is closed. No other thread may use the queue while
// any call is under way.
bool ggml_vk_get_handles(struct ggml_vk_handles *handles);

// Gives the objects behind `range`, which are valid until its memory or the device is freed, and waits for all work
// on the device. From now on, weights that overlap the range stay in ggml's layout, which may be slower.
bool ggml_vk_get_objects(struct ggml_vk_range range, struct ggml_vk_objects *objects);

// Makes a kernel on the open device from `size` bytes of SPIR-V, for Vulkan 1.2 or older, with a compute entry point
// called `main`. The caller passes it to `ggml_vk_kernel_free`.
//
// The module's framing and its interface are checked. Otherwise a kernel is trusted code: it can reach any memory of
// the device, or hang it.
struct ggml_vk_kernel *ggml_vk_kernel_new(const void *spirv, size_t size);

// Frees a kernel. Sequences that have recorded it still run. Null is ignored, and freeing one again fails harmlessly.
bool ggml_vk_kernel_free(struct ggml_vk_kernel *kernel);

// Allocates `size` bytes, not zeroed, for the CPU and the open device. On failure every field is zero.
//
// `data` is ordinary cached memory, aligned to at least 64 bytes. The device has a copy of its own, which the
// `h2d` and `d2h` functions update, except that an integrated GPU uses `data` itself. The caller passes the result
// to `ggml_vk_free_memory`.
struct ggml_vk_memory ggml_vk_allocate(size_t size);

// Like `ggml_vk_allocate`, but on the device alone, for kernels and copies. `data` is null, and `handle` is zero
// only on failure.
struct ggml_vk_memory ggml_vk_allocate_scratch(size_t size);

// Like `ggml_vk_allocate`, for a 2-D storage image. `data` is the CPU's copy of its pixels, row after row without
// gaps. `format` is spelt as in GLSL: "r", "rg" or "rgba", and then "8", "16", "8_snorm", "16_snorm", "16f", "32f",
// "8i", "16i", "32i", "8ui", "16ui" or "32ui".
struct ggml_vk_memory ggml_vk_allocate_image(uint32_t width, uint32_t height, const char *format);

// Frees both copies, before or after the device is closed, and takes the memory out of every context. The struct is
// left as it is, and freeing it again fails harmlessly. A sequence that uses the memory is waited for, and can then
// only be freed.
bool ggml_vk_free_memory(const struct ggml_vk_memory *memory);

// All of `memory`.
struct ggml_vk_range ggml_vk_whole(struct ggml_vk_memory memory);

// A tensor in one of the context's buffers, from its first byte to its last. On failure every field is zero, and any
// call that is given that range fails too.
struct ggml_vk_range ggml_vk_tensor_range(struct ggml_kompute_context *ctx, const struct ggml_tensor *tensor);

// Makes an empty sequence on the open device. The caller passes it to `ggml_vk_sequence_free`.
//
// Each of the `ggml_vk_record` functions adds one step, or nothing if it fails. Steps are numbered from 0, and take
// effect in that order. If `is_timed`, no two overlap, and `ggml_vk_sequence_times` says how long each took.
struct ggml_vk_sequence *ggml_vk_sequence_new(bool is_timed);

// Frees a sequence. If it is running, waits for it and drops its downloads. Null is ignored, and freeing one again
// fails harmlessly.
bool ggml_vk_sequence_free(struct ggml_vk_sequence *sequence);

// Records a copy to the device, of what the CPU's copy holds when a run starts.
bool ggml_vk_record_upload(struct ggml_vk_sequence *sequence, struct ggml_vk_range range);

// Records a copy from the device. The CPU's copy has it once a run is known to have finished.
bool ggml_vk_record_download(struct ggml_vk_sequence *sequence, struct ggml_vk_range range);

// Records a copy on the device, between ranges of one size that do not overlap. Two images must have the same sides.
// Between an image and a buffer, the buffer's offset must be a whole number of pixels.
bool ggml_vk_record_copy(struct ggml_vk_sequence *sequence, struct ggml_vk_range from, struct ggml_vk_range to);

// Records a launch of a kernel. The first with each set of specialisation constants compiles it for the device.
bool ggml_vk_record_dispatch(struct ggml_vk_sequence *sequence, const struct ggml_vk_dispatch *dispatch);

// Records a graph, which runs as in `ggml_vk_graph_compute`. It is read now: the sequence keeps the shapes, places and
// parameters that its tensors have at this call, and needs neither `graph` nor `ctx` afterwards.
bool ggml_vk_record_graph(struct ggml_vk_sequence *sequence,
                          struct ggml_kompute_context *ctx,
                          const struct ggml_cgraph *graph);

// Replaces the dispatch that is step number `step`, between runs. On failure the old one stays.
bool ggml_vk_sequence_set_dispatch(struct ggml_vk_sequence *sequence,
                                   size_t step,
                                   const struct ggml_vk_dispatch *dispatch);

// Runs a sequence and waits for it: `ggml_vk_sequence_start`, and `ggml_vk_sequence_wait` with no time limit.
bool ggml_vk_sequence_run(struct ggml_vk_sequence *sequence);

// Starts a sequence, behind all earlier work on the device. Until `ggml_vk_sequence_wait` says that it has finished,
// it cannot be changed or started again, and the CPU must leave the ranges that it uses alone.
//
// After a failure some steps may have run, and no download has arrived.
bool ggml_vk_sequence_start(struct ggml_vk_sequence *sequence);

// Waits up to `nanoseconds` for a started sequence, and sets `*has_finished`. Running out of time is no failure: the
// sequence goes on, and can be waited for again. One that is not running has finished. Other threads' calls do not
// wait for this one.
bool ggml_vk_sequence_wait(struct ggml_vk_sequence *sequence, uint64_t nanoseconds, bool *has_finished);

// Gives the seconds that each step of a timed sequence took in its last run, by the device's clock. `count` must be
// the number of steps.
bool ggml_vk_sequence_times(struct ggml_vk_sequence *sequence, double *seconds, size_t count);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* GGML_VK_H */
