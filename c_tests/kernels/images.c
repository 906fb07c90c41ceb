// Storage images: a filter, every format, and copies in each direction.

#include <math.h>

#include "common.h"

#include "blur.h"

enum { WIDTH = 37, HEIGHT = 21 };

static int clamped(int value, int count) { return value < 0 ? 0 : value < count ? value : count - 1; }

static void fill_bytes(struct ggml_vk_memory memory) {
    CHECK(memory.data);
    for (size_t i = 0; i < memory.size; i++) ((uint8_t *)memory.data)[i] = rand();
}

static void filter(void) {
    struct ggml_vk_memory source = ggml_vk_allocate_image(WIDTH, HEIGHT, "rgba8");
    struct ggml_vk_memory blurred = ggml_vk_allocate_image(WIDTH, HEIGHT, " RGBA32F ");
    const struct ggml_vk_range arguments[] = {ggml_vk_whole(source), ggml_vk_whole(blurred)};
    struct ggml_vk_dispatch dispatch = {.kernel = KERNEL(blur),
                                        .groups = {WIDTH / 8 + 1, HEIGHT / 8 + 1, 1},
                                        .arguments = arguments,
                                        .argument_count = 2};
    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(false);
    CHECK(ggml_vk_record_upload(sequence, arguments[0]) && ggml_vk_record_dispatch(sequence, &dispatch));
    CHECK(ggml_vk_record_download(sequence, arguments[1]));

    const uint8_t (*in)[WIDTH][4] = source.data;
    const float (*out)[WIDTH][4] = blurred.data;
    for (int run = 0; run < 2; run++) {
        fill_bytes(source);
        CHECK(ggml_vk_sequence_run(sequence));
        for (int at = 0; at < HEIGHT * WIDTH * 4; at++) {
            const int y = at / 4 / WIDTH, x = at / 4 % WIDTH, channel = at % 4;
            int sum = 0;
            for (int i = 0; i < 9; i++)
                sum += in[clamped(y + i / 3 - 1, HEIGHT)][clamped(x + i % 3 - 1, WIDTH)][channel];
            CHECK(fabs(out[y][x][channel] - sum / 9.0 / 255) < 1e-4);
        }
    }

    struct ggml_vk_memory buffer = ggml_vk_allocate(source.size + 4),
                          turned = ggml_vk_allocate_image(HEIGHT, WIDTH, "rgba8");
    dispatch.arguments = (struct ggml_vk_range[]){arguments[1], arguments[1]};
    FAILS(ggml_vk_record_dispatch(sequence, &dispatch),
          "argument 0 has the format rgba32f, and the kernel takes rgba8");
    dispatch.arguments = (struct ggml_vk_range[]){arguments[0], ggml_vk_whole(buffer)};
    FAILS(ggml_vk_record_dispatch(sequence, &dispatch), "argument 1 is a buffer");
    FAILS(ggml_vk_record_dispatch(sequence, PRODUCT(KERNEL(multiply), 1, arguments[0], arguments[0], arguments[1])),
          "argument 0 is an image");
    FAILS(ggml_vk_record_upload(sequence, floats(source, 0, 1)), "only be used whole");
    FAILS(ggml_vk_record_copy(sequence, arguments[0], arguments[0]), "overlap");
    FAILS(ggml_vk_record_copy(sequence, arguments[0], ggml_vk_whole(turned)), "[37, 21] pixels into one of [21, 37]");
    FAILS(ggml_vk_record_copy(sequence, arguments[0], (struct ggml_vk_range){buffer.handle, 2, source.size}),
          "whole number of rgba8 pixels");
    CHECK(ggml_vk_free_memory(&source) && ggml_vk_free_memory(&blurred));
    CHECK(ggml_vk_free_memory(&buffer) && ggml_vk_free_memory(&turned));
}

// Pixels go from an image to a buffer, to another image, and to a third.
static void round_trip(const char *format, size_t pixel_bytes) {
    struct ggml_vk_memory images[3], buffer = ggml_vk_allocate_scratch((WIDTH * HEIGHT + 1) * pixel_bytes);
    for (int i = 0; i < 3; i++) images[i] = ggml_vk_allocate_image(WIDTH, HEIGHT, format);
    CHECK(images[0].size == WIDTH * HEIGHT * pixel_bytes);
    fill_bytes(images[0]);
    const struct ggml_vk_range between = {buffer.handle, pixel_bytes, images[0].size};
    const struct ggml_vk_range path[] = {ggml_vk_whole(images[0]), between, ggml_vk_whole(images[1]),
                                         ggml_vk_whole(images[2])};
    struct ggml_vk_sequence *sequence = ggml_vk_sequence_new(false);
    CHECK(ggml_vk_record_upload(sequence, path[0]));
    for (int i = 0; i < 3; i++) CHECK(ggml_vk_record_copy(sequence, path[i], path[i + 1]));
    CHECK(ggml_vk_record_download(sequence, path[3]) && ggml_vk_sequence_run(sequence));
    CHECK(memcmp(images[0].data, images[2].data, images[0].size) == 0);
    for (int i = 0; i < 3; i++) CHECK(ggml_vk_free_memory(&images[i]));
    CHECK(ggml_vk_free_memory(&buffer) && ggml_vk_sequence_free(sequence));
}

int main(void) {
    open_device();
    filter();

    const char *channels[] = {"r", "rg", "rgba"};
    const char *elements[] = {"8",   "8_snorm", "8i",  "8ui", "16",   "16_snorm",
                              "16i", "16ui",    "16f", "32i", "32ui", "32f"};
    for (size_t i = 0; i < COUNT(channels) * COUNT(elements); i++) {
        const char *channel = channels[i % COUNT(channels)], *element = elements[i / COUNT(channels)];
        char format[32];
        snprintf(format, sizeof format, "%s%s", channel, element);
        round_trip(format, strlen(channel) * atoi(element) / 8);
    }

    FAILS(ggml_vk_allocate_image(8, 8, "rgb8").handle, "\"rgb8\" is not one of r, rg, rgba followed by");
    FAILS(ggml_vk_allocate_image(8, 8, NULL).handle, "`format` is null");
    FAILS(ggml_vk_allocate_image(0, 8, "r8").handle, "sides must be 1 to");
    FAILS(ggml_vk_allocate_image(8, UINT32_MAX, "r8").handle, "sides must be 1 to");
    CHECK(ggml_vk_free_device());
}
