// Reads rows of any weight format. The format's row of `graph/dtype.rs` arrives as macros, its decoder as <decoder>.
//
// A row is a line of *spans* of 256 values. A span is four *units*; a unit is four *runs* of 16 values, chosen by
// `run_position`. One invocation loads a whole unit and then decodes it run by run. A quantised format's decoder has:
//
//   const int ZERO_CODE;  const bool HAS_OFFSET;
//   struct Unit;                                    the raw words of a unit
//   Unit fetch_unit(Row row, uint unit);            only loads, so that it can run well ahead of its use
//   Run decode_run(Unit raw, uint unit, uint run);  `run` is a constant wherever speed matters
//
// One whose codes are plain nibbles also defines RUN_BYTES(raw, run) and RUN_NIBBLE(run), the arguments of `nibbles`,
// with which the hottest kernels spare themselves the shifts.
// One whose nibbles pick levels near a cubic of (nibble - 8) / 8 may define LEVEL_CUBIC, from the constant term up, and
// LEVEL_BYTES(raw, run), of whose nibbles odd runs take the upper.
// One whose scales and offsets each cover at least 32 neighbouring values defines PAIRED_RUNS.
// One with TABLE_BYTES of shared memory fills them in `void prepare_decoder(Address codebook)`, which every kernel's
// whole workgroup calls before it decodes. A kernel with room for copies of a small table defines TABLE_ROOM.
#include "lib/runs.glsl"

// Whether the weights are repacked (`Layout::Planar`).
layout(constant_id = 2) const bool PLANAR = false;
// Whether rows, and bodies in them, start on multiples of 16 bytes.
layout(constant_id = 3) const bool ALIGNED = false;
// Whether rows end inside a span. What lies past the end decodes to finite values, which the caller must ignore.
layout(constant_id = 4) const bool RAGGED = true;

#define QUANTISED (BLOCK_VALUES > 1)

// Read-only loads are quicker on some devices, and compilers are free to move them.
layout(buffer_reference, scalar, buffer_reference_align = 16) readonly buffer Chunk { uvec4 v; };

// `side` equals `body`, the row's start, unless the row is planar.
struct Row {
    Address body;
    Address side;
    uint blocks;
};

const uint SIDE_BYTES = BLOCK_BYTES - BODY_BYTES;

Row weight_row(Tensor weights, uvec3 index) {
    uint blocks = weights.shape.x / BLOCK_VALUES;
    if (!PLANAR) {
        Address start = row_address(weights, index);
        return Row(start, start, blocks);
    }
    uint row = index.x + weights.shape.y * (index.y + weights.shape.z * index.z);
    Address sides = advance(weights.at, weights.shape.y * weights.shape.z * weights.shape.w, blocks * BODY_BYTES);
    return Row(advance(weights.at, row, blocks * BODY_BYTES), advance(sides, row, blocks * SIDE_BYTES), blocks);
}

#if QUANTISED

// Each value is `scale * (code - ZERO_CODE) + offset`, with the 16 signed bytes of `codes` in order.
struct Run {
    uvec4 codes;
    float scale;
    float offset;
};

uint clamped_block(Row row, uint block) { return RAGGED ? min(block, row.blocks - 1) : block; }

// A word at an address that is a multiple of `alignment`, a constant.
uint load_word(Address at, uint alignment) {
    if (alignment % 4 == 0) return U32(at).v;
    if (alignment % 2 == 0) return uint(U16(at).v) | uint(U16(at + 2).v) << 16;
    return uint(U8(at).v) | uint(U8(at + 1).v) << 8 | uint(U8(at + 2).v) << 16 | uint(U8(at + 3).v) << 24;
}

// The address of byte `at` of a block's body.
Address body_address(Row row, uint block, uint at) {
    return row.body + (clamped_block(row, block) * (PLANAR ? BODY_BYTES : BLOCK_BYTES) + (PLANAR ? 0 : BODY_AT) + at);
}

// The word at byte `at` of a block's body, a multiple of 4.
uint body_word(Row row, uint block, uint at) {
    return load_word(body_address(row, block, at), ALIGNED ? 4 : BLOCK_BYTES | BODY_AT);
}

// The two words at byte `at` of a block's body, a multiple of 8.
uvec2 body_words(Row row, uint block, uint at) {
    if (ALIGNED) return U32x2(body_address(row, block, at)).v;
    return uvec2(body_word(row, block, at), body_word(row, block, at + 4));
}

// The nth 16 bytes of a block's body.
uvec4 body_chunk(Row row, uint block, uint n) {
    Address at = body_address(row, block, 16 * n);
    if (ALIGNED) return Chunk(at).v;
    // Five whole words take fewer loads than the halves or bytes in them.
    bool in_words = (BLOCK_BYTES | BODY_AT) % 4 == 0;
    Address first = in_words ? at : at & ~3ul;
    uvec4 words = uvec4(U32(first).v, U32(first + 4).v, U32(first + 8).v, U32(first + 12).v);
    if (in_words) return words;
    u64vec4 pairs = u64vec4(words) | u64vec4(words.yzw, U32(at + 15 & ~3ul).v) << 32;
    return uvec4(pairs >> 8 * (uint(at) % 4));
}

// The address of byte `at` of a block's side: what lies before the body, and then what lies after it.
Address side_address(Row row, uint block, uint at) {
    uint first = PLANAR || at < BODY_AT ? 0 : BODY_BYTES;
    return row.side + (clamped_block(row, block) * (PLANAR ? SIDE_BYTES : BLOCK_BYTES) + first + at);
}

uint side_byte(Row row, uint block, uint at) { return uint(U8(side_address(row, block, at)).v); }

uint side_half(Row row, uint block, uint at) { return uint(U16(side_address(row, block, at)).v); }

uint side_word(Row row, uint block, uint at) { return load_word(side_address(row, block, at), SIDE_BYTES | at); }

// The 2-byte sides of both blocks of a unit.
uint side_halves(Row row, uint unit) {
    if (PLANAR && !RAGGED) return U32(side_address(row, 2 * unit, 0)).v;
    return side_half(row, 2 * unit, 0) | side_half(row, 2 * unit + 1, 0) << 16;
}

uvec4 nibbles(uvec4 bytes, uint upper) { return bytes >> 4 * upper & 0x0f0f0f0fu; }

uvec4 select_bits(uvec4 mask, uvec4 set, uvec4 clear) { return set & mask | clear & ~mask; }

// Bytes made of a nibble of `low` and the same nibble of `high`: the upper one of each byte, or the lower.
uvec4 join_nibbles(uvec4 low, uvec4 high, uvec4 upper) {
    return select_bits(uvec4(0x0f0f0f0fu), low >> 4 * upper, high << 4 - 4 * upper);
}

uvec4 bit_pairs(uvec4 bytes, uint n) { return bytes >> 2 * n & 0x03030303u; }

// Moves the 16 bits of `bits` from bit `first` to bit `place` of 16 bytes. The product copies bit n to byte n.
uvec4 bit_to_each_byte(uint bits, uint first, uint place) {
    return (uvec4(bits) >> uvec4(0, 4, 8, 12) + first & 0xfu) * (0x00204081u << place) & 0x01010101u << place;
}

#endif

#ifndef TABLE_ROOM
#define TABLE_ROOM TABLE_BYTES
#endif

#include <decoder>

#if TABLE_BYTES == 0
void prepare_decoder(Address unused) {}
#endif

#if QUANTISED

// Values 4n to 4n + 3 of a run.
vec4 run_values(Run run, uint n) {
    int word = int(run.codes[n]);
    ivec4 codes = ivec4(word << 24, word << 16, word << 8, word) >> 24;
    return run.scale * vec4(codes - ZERO_CODE) + run.offset;
}

#endif
