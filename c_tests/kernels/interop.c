// A program with Vulkan code of its own: the library on its device, and its commands on the library's.

#include <pthread.h>
#include <vulkan/vulkan.h>

#include "common.h"
#include "square.h"

#define OK(call) CHECK((call) == VK_SUCCESS)

enum { LENGTH = 256 };

static VkInstance instance;
static VkPhysicalDevice physical_device;

static void create_instance(void) {
    struct ggml_vk_device best;
    CHECK(ggml_vk_get_device(&best, 0, "gpu"));
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = VK_API_VERSION_1_2};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    OK(vkCreateInstance(&info, NULL, &instance));
    VkPhysicalDevice all[64];
    OK(vkEnumeratePhysicalDevices(instance, &(uint32_t){COUNT(all)}, all));
    physical_device = all[best.index];
    ggml_vk_device_destroy(&best);
}

// With one queue of the first family, as a renderer would have.
static struct ggml_vk_handles create_device(VkDeviceCreateInfo *info) {
    static const float priority = 1;
    static const VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1, .pQueuePriorities = &priority};
    info->sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO;
    info->queueCreateInfoCount = 1;
    info->pQueueCreateInfos = &queue;
    struct ggml_vk_handles handles = {.instance = instance, .physical_device = physical_device};
    OK(vkCreateDevice(physical_device, info, NULL, &handles.device));
    vkGetDeviceQueue(handles.device, 0, 0, &handles.queue);
    return handles;
}

struct commands {
    VkCommandPool pool;
    VkCommandBuffer buffer;
};

static struct commands begin(struct ggml_vk_handles on) {
    struct commands commands;
    const VkCommandPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .queueFamilyIndex = on.queue_family};
    OK(vkCreateCommandPool(on.device, &pool, NULL, &commands.pool));
    const VkCommandBufferAllocateInfo buffer = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = commands.pool, .commandBufferCount = 1};
    OK(vkAllocateCommandBuffers(on.device, &buffer, &commands.buffer));
    OK(vkBeginCommandBuffer(commands.buffer,
                            &(VkCommandBufferBeginInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO}));
    return commands;
}

static void finish(struct ggml_vk_handles on, struct commands commands) {
    const VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                                     VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    const VkPipelineStageFlags all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    vkCmdPipelineBarrier(commands.buffer, all, all, 0, 1, &barrier, 0, NULL, 0, NULL);
    OK(vkEndCommandBuffer(commands.buffer));
    const VkSubmitInfo submit = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands.buffer};
    OK(vkQueueSubmit(on.queue, 1, &submit, VK_NULL_HANDLE));
    OK(vkQueueWaitIdle(on.queue));
    vkDestroyCommandPool(on.device, commands.pool, NULL);
}

// Fills a buffer that the library has never seen.
static void still_works(struct ggml_vk_handles on) {
    VkBuffer buffer;
    const VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = 4, .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    OK(vkCreateBuffer(on.device, &info, NULL, &buffer));
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(on.device, buffer, &needs);
    VkPhysicalDeviceMemoryProperties offered;
    vkGetPhysicalDeviceMemoryProperties(on.physical_device, &offered);
    VkMemoryAllocateInfo allocation = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, 0};
    while (!(offered.memoryTypes[allocation.memoryTypeIndex].propertyFlags & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)) {
        allocation.memoryTypeIndex++;
    }
    VkDeviceMemory memory;
    void *mapped;
    OK(vkAllocateMemory(on.device, &allocation, NULL, &memory));
    OK(vkBindBufferMemory(on.device, buffer, memory, 0));
    OK(vkMapMemory(on.device, memory, 0, 4, 0, &mapped));
    const struct commands commands = begin(on);
    vkCmdFillBuffer(commands.buffer, buffer, 0, 4, 2027);
    finish(on, commands);
    CHECK(*(uint32_t *)mapped == 2027);
    vkDestroyBuffer(on.device, buffer, NULL);
    vkFreeMemory(on.device, memory, NULL);
}

static void runs_a_graph(void) {
    struct ggml_vk_memory memory = ggml_vk_allocate(SQUARE_BYTES);
    struct ggml_kompute_context *ctx = ggml_vk_init();
    struct square s = square_new(memory.data, 0);
    CHECK(ggml_vk_add_buffer(ctx, "square", &memory) && ggml_vk_h2d_all(ctx) && ggml_vk_graph_compute(ctx, s.graph));
    CHECK(ggml_vk_d2h_tensor(ctx, s.y) && square_is_right(s) && ggml_vk_free(ctx) && ggml_vk_free_memory(&memory));
    ggml_free(s.ctx);
}

static void own_commands_on_our_objects(void) {
    struct ggml_vk_memory memory = ggml_vk_allocate(LENGTH * sizeof(float)),
                          pixels = ggml_vk_allocate_image(4, 2, "r32f");
    struct ggml_vk_handles on;
    struct ggml_vk_objects buffer, image;
    CHECK(ggml_vk_get_handles(&on) && ggml_vk_get_objects(floats(memory, 5, 8), &buffer));
    CHECK(ggml_vk_get_objects(ggml_vk_whole(pixels), &image) && image.view && !image.buffer && !buffer.image);
    struct ggml_vk_sequence *upload = ggml_vk_sequence_new(false), *download = ggml_vk_sequence_new(false);
    const float *values = fill(memory, 4);
    CHECK(ggml_vk_record_upload(upload, ggml_vk_whole(memory)) && ggml_vk_sequence_run(upload));

    const struct commands commands = begin(on);
    const VkBufferImageCopy region = {.bufferOffset = buffer.offset,
                                      .imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
                                      .imageExtent = {4, 2, 1}};
    vkCmdCopyBufferToImage(commands.buffer, buffer.buffer, image.image, VK_IMAGE_LAYOUT_GENERAL, 1, &region);
    finish(on, commands);
    CHECK(ggml_vk_record_download(download, ggml_vk_whole(pixels)) && ggml_vk_sequence_run(download));
    CHECK(memcmp(pixels.data, values + 5, pixels.size) == 0);
    CHECK(ggml_vk_free_memory(&memory) && ggml_vk_free_memory(&pixels));
}

static void *wait_to_the_end(void *sequence) {
    bool has_finished;
    CHECK(ggml_vk_sequence_wait(sequence, UINT64_MAX, &has_finished) && has_finished);
    return NULL;
}

// A semaphore holds the queue, so that no wait can succeed until this thread allows it.
static void waits_run_out_of_time(void) {
    struct ggml_vk_memory memory = ggml_vk_allocate(2 * LENGTH * sizeof(float));
    struct ggml_vk_sequence *sequence = squaring(memory, LENGTH);
    struct ggml_vk_handles on;
    CHECK(ggml_vk_get_handles(&on));
    VkSemaphore gate;
    const VkSemaphoreTypeCreateInfo type = {VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, NULL,
                                            VK_SEMAPHORE_TYPE_TIMELINE, 0};
    OK(vkCreateSemaphore(on.device, &(VkSemaphoreCreateInfo){VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type, 0}, NULL,
                         &gate));
    const uint64_t open = 1;
    const VkTimelineSemaphoreSubmitInfo value = {
        VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO, NULL, 1, &open, 0, NULL};
    const VkPipelineStageFlags stage = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT;
    const VkSubmitInfo hold = {VK_STRUCTURE_TYPE_SUBMIT_INFO, &value, 1, &gate, &stage, 0, NULL, 0, NULL};
    OK(vkQueueSubmit(on.queue, 1, &hold, VK_NULL_HANDLE));

    fill(memory, 6);
    pthread_t waiter;
    CHECK(ggml_vk_sequence_start(sequence) && pthread_create(&waiter, NULL, wait_to_the_end, sequence) == 0);
    const uint64_t nanoseconds[] = {0, 1000, 20000000, 0};
    for (size_t i = 0; i < COUNT(nanoseconds); i++) {
        bool has_finished = true;
        CHECK(ggml_vk_sequence_wait(sequence, nanoseconds[i], &has_finished) && !has_finished);
    }
    OK(vkSignalSemaphore(on.device,
                         &(VkSemaphoreSignalInfo){VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, NULL, gate, open}));
    CHECK(pthread_join(waiter, NULL) == 0 && holds_squares(memory, LENGTH));
    OK(vkQueueWaitIdle(on.queue));
    vkDestroySemaphore(on.device, gate, NULL);
    CHECK(ggml_vk_free_memory(&memory));
}

static void on_the_callers_device(VkDeviceCreateInfo info) {
    struct ggml_vk_handles own = create_device(&info), seen, wrong = own;
    wrong.queue_family = 99;
    FAILS(ggml_vk_adopt_device(&wrong, &info), "no queue of family 99");
    wrong.queue = NULL;
    FAILS(ggml_vk_adopt_device(&wrong, &info), "`queue` is null");
    FAILS(ggml_vk_adopt_device(&own, NULL), "`created_with` is null");

    // A host that goes on to open the same card stays on this device.
    CHECK(ggml_vk_adopt_device(&own, &info) && ggml_vk_init_device_by_name(0, "gpu") && ggml_vk_get_handles(&seen));
    CHECK(seen.instance == own.instance && seen.device == own.device && seen.queue == own.queue);
    runs_a_graph();
    own_commands_on_our_objects();
    struct ggml_vk_memory memory = ggml_vk_allocate(2 * LENGTH * sizeof(float));
    fill(memory, 1);
    CHECK(ggml_vk_sequence_run(squaring(memory, LENGTH)) && ggml_vk_free_device());

    still_works(own);
    // The validation layer reports any object of the library's that is left.
    vkDestroyDevice(own.device, NULL);
    CHECK(holds_squares(memory, LENGTH) && ggml_vk_free_memory(&memory));
}

static void with_the_least_features(void) {
    VkPhysicalDeviceVulkan12Features newer = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    newer.storageBuffer8BitAccess = newer.bufferDeviceAddress = newer.scalarBlockLayout = VK_TRUE;
    const VkPhysicalDevice16BitStorageFeatures older = {.sType =
                                                            VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES,
                                                        .pNext = &newer,
                                                        .storageBuffer16BitAccess = VK_TRUE};
    VkDeviceCreateInfo info = {.pNext = &older,
                               .pEnabledFeatures = &(VkPhysicalDeviceFeatures){.shaderInt64 = VK_TRUE}};

    const struct ggml_vk_handles lacking = create_device(&info);
    FAILS(ggml_vk_adopt_device(&lacking, &info), "as it was created, it lacks timeline semaphores");
    vkDestroyDevice(lacking.device, NULL);
    newer.timelineSemaphore = VK_TRUE;
    on_the_callers_device(info);
}

int main(void) {
    open_device();
    own_commands_on_our_objects();
    waits_run_out_of_time();
    struct ggml_vk_handles ours;
    CHECK(ggml_vk_get_handles(&ours));
    FAILS(ggml_vk_adopt_device(&ours, &(VkDeviceCreateInfo){0}), "the library's own");

    create_instance();
    struct ggml_vk_requirements wanted;
    FAILS(ggml_vk_get_requirements(instance, ours.physical_device, &wanted), "not one of the instance's");
    FAILS(ggml_vk_get_requirements(instance, physical_device, NULL), "`requirements` is null");
    CHECK(ggml_vk_get_requirements(instance, physical_device, &wanted));
    on_the_callers_device((VkDeviceCreateInfo){.pNext = wanted.features,
                                               .enabledExtensionCount = wanted.extension_count,
                                               .ppEnabledExtensionNames = wanted.extensions});
    with_the_least_features();
    FAILS(ggml_vk_get_handles(&ours), "no device is open");
    vkDestroyInstance(instance, NULL);
}
