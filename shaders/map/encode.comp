// Quantises floats as ggml's reference does, one block to an invocation. The decoders describe the layouts.
#pragma variants PICKING
#include "lib/kernel.glsl"
#include "lib/activation.glsl"

#define OPERANDS 2
#define OWN_ARGUMENTS
#include "map/walk.glsl"
#include "lib/handover.glsl"

layout(constant_id = 4) const uint DST_TYPE = TYPE_Q8_0;
layout(constant_id = 5) const uint SRC_TYPE = TYPE_F32;
layout(constant_id = 6) const uint VALUES = 32;
layout(constant_id = 7) const bool SRC_HANDED_OVER = false;

float values[VALUES];
uint codes[VALUES];
// Where the block's next bytes go.
Address cursor;

void put_half_word(uint bits) {
    U16(cursor).v = uint16_t(bits);
    cursor += 2;
}

// Bits `shift` to `shift + width` of every code, in order.
void put_fields(uint shift, uint width) {
    [[unroll]] for (uint first = 0; first < VALUES; first += 16 / width) {
        uint bits = 0;
        [[unroll]] for (uint i = 0; i < 16 / width; i++) {
            bits |= (codes[first + i] >> shift & (1 << width) - 1) << width * i;
        }
        put_half_word(bits);
    }
}

// The low four bits of 32 codes, with codes 16 apart sharing a byte.
void put_nibbles() {
    [[unroll]] for (uint i = 0; i < VALUES / 2; i += 2) {
        uvec4 four = uvec4(codes[i], codes[i + VALUES / 2], codes[i + 1], codes[i + 1 + VALUES / 2]) & 0xfu;
        put_half_word(four.x | four.y << 4 | four.z << 8 | four.w << 12);
    }
}

// The first value of the largest magnitude.
float extreme() {
    float found = 0;
    [[unroll]] for (uint i = 0; i < VALUES; i++) found = abs(values[i]) > abs(found) ? values[i] : found;
    return found;
}

void put_linear_codes(uint bits, float origin, float scale, float zero_code) {
    float inverse = rounded_quotient(1, scale);
    [[unroll]] for (uint i = 0; i < VALUES; i++) {
        precise float code = (values[i] - origin) * inverse + (zero_code + 0.5);
        codes[i] = min(uint(code), (1 << bits) - 1);
    }
    if (bits == 5) put_fields(4, 1);
    put_nibbles();
}

// Q4_0 and Q5_0.
void encode_centred(uint bits) {
    float zero_code = 1 << bits - 1, scale = extreme() / -zero_code;
    put_half_word(half_bits(scale));
    put_linear_codes(bits, 0, scale, zero_code);
}

// Q4_1 and Q5_1.
void encode_with_offset(uint bits) {
    float least = values[0], most = values[0];
    [[unroll]] for (uint i = 1; i < VALUES; i++) {
        least = min(least, values[i]);
        most = max(most, values[i]);
    }
    float scale = rounded_quotient(most - least, (1 << bits) - 1);
    put_half_word(half_bits(scale));
    put_half_word(half_bits(least));
    put_linear_codes(bits, least, scale, 0);
}

// Halves go to the even side, as in ggml's SIMD code.
void encode_q8_0() {
    float largest = abs(extreme()), inverse = rounded_quotient(127, largest);
    [[unroll]] for (uint i = 0; i < VALUES; i++) codes[i] = uint(int(roundEven(values[i] * inverse)));
    put_half_word(half_bits(rounded_quotient(largest, 127)));
    put_fields(0, 8);
}

void encode_q2_0() {
    float scale = abs(extreme()), inverse = rounded_quotient(1, scale);
    [[unroll]] for (uint i = 0; i < VALUES; i++) codes[i] = uint(round_away(values[i] * inverse) + 1);
    put_half_word(half_bits(scale));
    put_fields(0, 2);
}

void encode_q1_0() {
    float magnitudes = 0;
    [[unroll]] for (uint i = 0; i < VALUES; i++) {
        magnitudes += abs(values[i]);
        codes[i] = uint(values[i] >= 0);
    }
    put_half_word(half_bits(magnitudes / VALUES));
    put_fields(0, 1);
}

// Picks the nearest levels at a first scale, then fits the scale to them, weighing each value by its square.
void encode_iq4_nl() {
    const float LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    float inverse = rounded_quotient(1, rounded_quotient(extreme(), LEVELS[0])), correlation = 0, energy = 0;
    [[unroll]] for (uint i = 0; i < VALUES; i++) {
        float level = LEVELS[0], weight = values[i] * values[i];
        codes[i] = 0;
        [[unroll]] for (uint code = 1; code < 16; code++) {
            bool nearer = values[i] * inverse >= 0.5 * (LEVELS[code - 1] + LEVELS[code]);
            codes[i] = nearer ? code : codes[i];
            level = nearer ? LEVELS[code] : level;
        }
        correlation += weight * level * values[i];
        energy += weight * level * level;
    }
    put_half_word(half_bits(rounded_quotient(correlation, energy)));
    put_nibbles();
}

void load_block(Address block) {
    uint largest_word;
    do {
        largest_word = 0;
        [[unroll]] for (uint first = 0; first < VALUES; first += 4) {
            Address at = block + first * element_bytes(SRC_TYPE);
            vec4 quad = SRC_HANDED_OVER ? glimpse(true, at) : load_quad(SRC_TYPE, at);
            largest_word = max(largest_word, largest_of(floatBitsToUint(quad)));
            [[unroll]] for (uint i = 0; i < 4; i++) values[first + i] = quad[i];
        }
    } while (SRC_HANDED_OVER && must_wait(largest_word));
}

void main() {
    Item item = locate(GLOBAL_THREAD);
    if (!item.wanted) return;
    load_block(item.at[1]);
    cursor = item.at[0];
    switch (DST_TYPE) {
    case TYPE_Q1_0: encode_q1_0(); break;
    case TYPE_Q2_0: encode_q2_0(); break;
    case TYPE_Q4_0: encode_centred(4); break;
    case TYPE_Q5_0: encode_centred(5); break;
    case TYPE_Q4_1: encode_with_offset(4); break;
    case TYPE_Q5_1: encode_with_offset(5); break;
    case TYPE_Q8_0: encode_q8_0(); break;
    case TYPE_IQ4_NL: encode_iq4_nl(); break;
    }
}
