// Times one workgroup of examples/multiply.comp from the call until its end is known, in three libraries.
// bench/sequence builds and runs this.

#include <algorithm>
#include <chrono>
#include <functional>
#include <kompute/Manager.hpp>
#include <kompute/operations/OpAlgoDispatch.hpp>
#include <kompute/operations/OpTensorSyncDevice.hpp>
#include <kompute/operations/OpTensorSyncLocal.hpp>

#include "check.h"
#include "ggml_vk.h"
#include "multiply.h"

static const uint32_t LENGTH = 64;
static const int ROUNDS = 5, RUNS = 201;
// Each library squares this.
static const std::vector<float> INPUT(LENGTH, 3);

struct Case {
    const char *library, *work;
    std::function<void()> run;
    std::vector<double> microseconds;
};

static const char *const REPLAYED = "replayed", *const CHANGED = "with a new push constant",
                         *const TRANSFERRED = "with an upload and a download";

// A command buffer with nothing but the dispatch, on the library's queue, and a fence that is polled.
class Bare {
    vk::Device device;
    vk::Queue queue;
    vk::UniqueShaderModule module;
    vk::UniqueDescriptorSetLayout set_layout;
    vk::UniquePipelineLayout layout;
    vk::UniquePipeline pipeline;
    vk::UniqueDescriptorPool descriptors;
    vk::UniqueCommandPool pool;
    vk::UniqueFence fence;
    vk::CommandBuffer commands;

  public:
    explicit Bare(const ggml_vk_range (&arguments)[3]) {
        ggml_vk_handles handles;
        CHECK(ggml_vk_get_handles(&handles));
        device = handles.device;
        queue = handles.queue;
        const auto compute = vk::ShaderStageFlagBits::eCompute;
        const auto storage = vk::DescriptorType::eStorageBuffer;
        const std::vector<vk::DescriptorSetLayoutBinding> bindings = {
            {0, storage, 1, compute}, {1, storage, 1, compute}, {2, storage, 1, compute}};
        const vk::PushConstantRange pushed(compute, 0, sizeof(float));
        module = device.createShaderModuleUnique({{}, sizeof multiply, multiply});
        set_layout = device.createDescriptorSetLayoutUnique({{}, bindings});
        layout = device.createPipelineLayoutUnique({{}, *set_layout, pushed});
        const vk::SpecializationMapEntry entry(0, 0, sizeof LENGTH);
        const vk::SpecializationInfo constants(1, &entry, sizeof LENGTH, &LENGTH);
        pipeline =
            device.createComputePipelineUnique({}, {{}, {{}, compute, *module, "main", &constants}, *layout}).value;

        const vk::DescriptorPoolSize size(storage, 3);
        descriptors = device.createDescriptorPoolUnique({{}, 1, size});
        const vk::DescriptorSet set = device.allocateDescriptorSets({*descriptors, *set_layout})[0];
        for (uint32_t i = 0; i < 3; i++) {
            ggml_vk_objects objects;
            CHECK(ggml_vk_get_objects(arguments[i], &objects));
            const vk::DescriptorBufferInfo buffer(objects.buffer, objects.offset, arguments[i].size);
            device.updateDescriptorSets(vk::WriteDescriptorSet(set, i, 0, storage, {}, buffer), {});
        }

        pool = device.createCommandPoolUnique({{}, handles.queue_family});
        fence = device.createFenceUnique({});
        commands = device.allocateCommandBuffers({*pool, vk::CommandBufferLevel::ePrimary, 1})[0];
        commands.begin(vk::CommandBufferBeginInfo());
        commands.bindPipeline(vk::PipelineBindPoint::eCompute, *pipeline);
        commands.bindDescriptorSets(vk::PipelineBindPoint::eCompute, *layout, 0, set, {});
        commands.pushConstants<float>(*layout, compute, 0, 1.0f);
        commands.dispatch(1, 1, 1);
        commands.end();
    }

    void run() {
        device.resetFences(*fence);
        queue.submit(vk::SubmitInfo({}, {}, commands), *fence);
        while (device.getFenceStatus(*fence) == vk::Result::eNotReady) {
        }
    }
};

// The cases take turns, so that all meet the same clocks.
static void measure(std::vector<Case> cases) {
    using Clock = std::chrono::steady_clock;
    for (int round = 0; round < ROUNDS; round++) {
        for (Case &c : cases) {
            for (int run = 0; run < RUNS; run++) {
                const Clock::time_point start = Clock::now();
                c.run();
                c.microseconds.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
            }
        }
    }
    std::printf("| library | one dispatch | median, µs | 10%% to 90%% |\n|---|---|---|---|\n");
    for (Case &c : cases) {
        std::sort(c.microseconds.begin(), c.microseconds.end());
        const auto at = [&](int percent) { return c.microseconds[c.microseconds.size() * percent / 100]; };
        std::printf("| %s | %s | %.1f | %.1f to %.1f |\n", c.library, c.work, at(50), at(10), at(90));
    }
}

static void compare(int device_index) {
    ggml_vk_memory in = ggml_vk_allocate(LENGTH * sizeof(float)), out = ggml_vk_allocate(in.size);
    const ggml_vk_range arguments[] = {ggml_vk_whole(in), ggml_vk_whole(in), ggml_vk_whole(out)};
    float scale = 1;
    const ggml_vk_dispatch dispatch = {
        ggml_vk_kernel_new(multiply, sizeof multiply), {1, 1, 1}, arguments, 3, &LENGTH, 1, &scale, sizeof scale};
    ggml_vk_sequence *alone = ggml_vk_sequence_new(false), *whole = ggml_vk_sequence_new(false);
    CHECK(ggml_vk_record_dispatch(alone, &dispatch) && ggml_vk_record_upload(whole, arguments[0]));
    CHECK(ggml_vk_record_dispatch(whole, &dispatch) && ggml_vk_record_download(whole, arguments[2]));
    std::copy(INPUT.begin(), INPUT.end(), static_cast<float *>(in.data));
    Bare bare(arguments);

    kp::Manager manager(device_index);
    const std::shared_ptr<kp::Tensor> kp_in = manager.tensor(INPUT), kp_out = manager.tensor(INPUT);
    const auto algorithm = manager.algorithm<uint32_t, float>(
        {kp_in, kp_in, kp_out}, {std::begin(multiply), std::end(multiply)}, {1, 1, 1}, {LENGTH}, {scale});
    const auto kp_alone = manager.sequence()->record<kp::OpAlgoDispatch>(algorithm), kp_changed = manager.sequence();
    const auto kp_whole = manager.sequence()->record<kp::OpTensorSyncDevice>({kp_in});
    kp_whole->record<kp::OpAlgoDispatch>(algorithm)->record<kp::OpTensorSyncLocal>({kp_out});

    const auto change = [&] { return scale++, ggml_vk_sequence_set_dispatch(alone, 0, &dispatch); };
    measure({
        {"bare Vulkan", REPLAYED, [&] { bare.run(); }},
        {"ggml-vk", REPLAYED, [&] { CHECK(ggml_vk_sequence_run(alone)); }},
        {"Kompute", REPLAYED, [&] { kp_alone->eval(); }},
        {"ggml-vk", CHANGED, [&] { CHECK(change() && ggml_vk_sequence_run(alone)); }},
        {"Kompute", CHANGED, [&] { kp_changed->eval<kp::OpAlgoDispatch>(algorithm, std::vector<float>{scale++}); }},
        {"ggml-vk", TRANSFERRED, [&] { CHECK(ggml_vk_sequence_run(whole)); }},
        {"Kompute", TRANSFERRED, [&] { kp_whole->eval(); }},
    });
    CHECK(static_cast<float *>(out.data)[LENGTH - 1] == 9 && kp_out->data<float>()[LENGTH - 1] == 9);
    CHECK(ggml_vk_free_memory(&in) && ggml_vk_free_memory(&out));
}

int main(int argc, char **argv) {
    if (!ggml_vk_init_device_by_name(0, argc > 1 ? argv[1] : "gpu")) return 1;
    ggml_vk_device device = ggml_vk_current_device();
    std::printf("%s\n", device.name);
    compare(device.index);
    ggml_vk_device_destroy(&device);
    ggml_vk_free_device();
}
