// What all matrix products share: their arguments, which rows and columns they combine, and what becomes of the sums.
//
// Kernels compute rows in *pairs*, chosen so that the ops fused behind the product need nothing more: a gate with its
// up row, the two elements that RoPE turns together, or else neighbours.
// Much is a constant here because a decoding step lasts microseconds, and a few divisions take a good part of one.
#include "lib/activation.glsl"
#include "lib/divisor.glsl"
#include "lib/format.glsl"
#include "lib/rotation.glsl"

// One matrix times one matrix of columns; batches of both; or a matrix for each column, chosen by routing.
const uint FLAT = 0, BATCHED = 1, BY_EXPERT = 2;
// How an operand is read or written. Numbered as `ops::product::ending::Use`.
const uint ABSENT = 0, PLAIN = 1, HANDED_OVER = 2;

layout(constant_id = 5) const uint BATCHING = FLAT;
// How many experts a token goes to.
layout(constant_id = 6) const uint SLOTS = 1;
layout(constant_id = 7) const bool GATED = false;
layout(constant_id = 8) const uint FUNCTION = NO_FUNCTION;
layout(constant_id = 9) const uint ROTATION = NOT_ROTATED;
layout(constant_id = 10) const uint HEAD_PAIRS = 1;
layout(constant_id = 11) const uint TURNING_PAIRS = 1;
layout(constant_id = 12) const uint ADDEND = ABSENT;
layout(constant_id = 13) const uint SECOND_ADDEND = ABSENT;
layout(constant_id = 14) const uint DST = PLAIN;
layout(constant_id = 15) const uint DST_TYPE = TYPE_F32;
// The bytes between the numbers that say which of dst's columns each column goes to. Zero if there are none.
layout(constant_id = 16) const uint DST_NUMBER_STRIDE = 0;
// Whether a pair is one aligned vector in dst and the addends.
layout(constant_id = 17) const bool ADJACENT_PAIRS = false;
// Of the `limited_glu` that a GATED product has if it has no FUNCTION.
layout(constant_id = 18) const float GLU_LIMIT = 0;
layout(constant_id = 19) const float GLU_ALPHA = 0;
layout(constant_id = 20) const float GLU_SHIFT = 0;

const bool ROUTED = BATCHING == BY_EXPERT;
// Whether the flags stand in for DST_NUMBER_STRIDE and DST_TYPE, so that several products can share a kernel.
const bool OPEN_ENDING = DST_NUMBER_STRIDE == 0xffffffffu;

// A tensor of the result's shape. With routing, an addend may have a row for each expert along its last axis.
struct Operand {
    Address at;
    uvec4 stride;
};

// A tensor with dense rows, and the bytes between two tokens' expert numbers.
struct Weights {
    Address at;
    uvec4 shape;
    uvec3 stride;
    uint routing_stride;
};

ARGUMENTS(
    Weights weights;
    Address up_weights;
    Tensor activations;
    Address norm_weights;
    Operand addend;
    // Added to the up rows if GATED, else last of all.
    Operand second_addend;
    Operand dst;
    Address dst_numbers;
    Address rope_table;
    // Expert numbers for the vector kernels, the output of group_by_expert.comp for the tiled ones.
    Address routing;
    Address partial_sums;
    Address arrivals;
    Address codebook;
    // Among how many workgroups the rows (in vector kernels) or the spans (in tiled ones) are divided.
    Divisor parts;
    // The sets of columns, or tiles, in all.
    Divisor sets;
    uint dst_columns;
    float epsilon;
)

#include "lib/handover.glsl"

// The arguments are full, and dense rows have no need of their first stride. So it holds which of the inputs that the
// kernel can await are in fact handed over; whether dst is F16; and above those, the bytes between its numbers.
#define FLAGS args.activations.stride.x
const uint ACTIVATIONS = 1, ROUTING = 2, FIRST = 4, SECOND = 8, HALVES = 16;

bool awaits(uint which) { return (FLAGS & which) != 0; }

uint pair_count() { return GATED ? args.weights.shape.y : ceil_div(args.weights.shape.y, 2); }

// Aligned loads past the row's end repeat its last four, since loads that may not happen are not issued together.
uint within_row(uint first) { return min(first, args.weights.shape.x - 4); }

// The second may lie past the last row.
uvec2 rows_of(uint pair) {
    if (GATED) return uvec2(pair);
    if (ROTATION != ROTATED_HALVES) return 2 * pair + uvec2(0, 1);
    uint in_head = pair % HEAD_PAIRS;
    return 2 * (pair - in_head) + rotation_pair(ROTATION, in_head, TURNING_PAIRS, 0);
}

// One of the two rows of a pair. Pairs past the end repeat the last.
Row pair_row(uvec2 matrix, uint pair, uint which) {
    Tensor weights = Tensor(args.weights.at, args.weights.shape, uvec4(0, args.weights.stride));
    if (GATED && which == 1) weights.at = args.up_weights;
    if (BATCHING == FLAT) weights.shape.zw = uvec2(1);
    uint row = rows_of(min(pair, pair_count() - 1))[which];
    if (!GATED && !ADJACENT_PAIRS) row = min(row, weights.shape.y - 1);
    return weight_row(weights, uvec3(row, matrix));
}

// Some of the columns that one matrix of weights multiplies.
struct Columns {
    uvec2 matrix;
    uint first;
    uint count;
    // Routed to no expert, as by the number -1: the product is zero, and so are the experts' own addends.
    bool skipped;
};

Columns routed_columns(uint expert, uint first, uint count) {
    uint experts = args.weights.shape.z;
    return Columns(uvec2(min(expert, experts - 1), 0), first, count, expert >= experts);
}

// Columns are numbered through all of the activations' batches, so those that share a matrix follow one another.
uvec3 column_index(uint number) {
    if (BATCHING == FLAT) return uvec3(number, 0, 0);
    return ROUTED ? uvec3(number % SLOTS, number / SLOTS, 0) : unflatten(number, args.activations.shape.yzw);
}

// The nth set of up to `width` columns of a product without routing.
Columns nth_columns(uint n, uint width) {
    uvec4 shape = args.activations.shape;
    if (BATCHING == FLAT) return Columns(uvec2(0), n * width, min(width, shape.y - n * width), false);
    uint per_matrix = shape.y * (shape.z / args.weights.shape.z), sets = ceil_div(per_matrix, width);
    uint batch = n / sets, first = n % sets * width;
    uvec2 matrix = uvec2(batch % args.weights.shape.z, batch / args.weights.shape.z / (shape.w / args.weights.shape.w));
    return Columns(matrix, batch * per_matrix + first, min(width, per_matrix - first), false);
}

// The same where routing gives each column its own expert.
Columns nth_vectors(uint n, uint width, bool routing_handed_over) {
    if (!ROUTED) return nth_columns(n, width);
    Address number = advance(args.routing, n / SLOTS, args.weights.routing_stride) + 4 * (n % SLOTS);
    return routed_columns(await_word(routing_handed_over, awaits(ROUTING), number), n, 1);
}

// The same where routed columns have been grouped by expert. Spare tiles are empty.
Columns nth_tile(uint n, uint width) {
    if (!ROUTED) return nth_columns(n, width);
    uvec4 tile = U32x4(advance(args.routing, n, 16)).v;
    return routed_columns(tile.x, tile.y, tile.z);
}

// Columns past the end repeat the last.
uint tile_column(Columns tile, uint n) {
    uint number = tile.first + min(n, tile.count - 1);
    return ROUTED ? U32(advance(advance(args.routing, args.sets.value, 16), number, 4)).v : number;
}

// All that `finish` needs from memory, apart so that it can be loaded while the sums are made.
struct Ending {
    vec2 addend;
    vec2 second_addend;
    vec2 turn;
    uint dst_column;
};

Address element_of(Operand operand, uint row, uvec3 column) {
    uint stride = ADJACENT_PAIRS && !OPEN_ENDING ? 4 : operand.stride.x;
    return advance(advance(operand.at, column, operand.stride.yzw), row, stride);
}

vec2 load_pair(uint use, Operand operand, uint pair, uvec3 column) {
    if (use == ABSENT) return vec2(0);
    uvec2 rows = rows_of(pair);
    Address first = element_of(operand, rows.x, column);
    if (ADJACENT_PAIRS) return use == HANDED_OVER ? uintBitsToFloat(HandedU32x2(first).v) : F32x2(first).v;
    Address second = element_of(operand, min(rows.y, args.weights.shape.y - 1), column);
    if (use == HANDED_OVER) return uintBitsToFloat(uvec2(HandedU32(first).v, HandedU32(second).v));
    return vec2(F32(first).v, F32(second).v);
}

uvec3 addend_column(Columns columns, uvec3 column) { return ROUTED ? uvec3(column.xy, columns.matrix.x) : column; }

vec2 await_pair(uint use, uint which, Operand operand, Columns columns, uint pair, uvec3 column, vec2 values) {
    if (use == HANDED_OVER) while (must_wait(awaits(which), largest_of(floatBitsToUint(values).xyxy))) {
        values = load_pair(use, operand, pair, addend_column(columns, column));
    }
    return ROUTED && use != ABSENT && columns.skipped && operand.stride.w != 0 ? vec2(0) : values;
}

uint dst_column(uint column) {
    if (DST_NUMBER_STRIDE == 0) return column;
    uint stride = OPEN_ENDING ? FLAGS >> 5 : DST_NUMBER_STRIDE;
    return U32(advance(args.dst_numbers, column, stride)).v + (stride == 0 ? column : 0);
}

Ending load_ending(Columns columns, uint pair, uvec3 column) {
    return Ending(
        load_pair(ADDEND, args.addend, pair, addend_column(columns, column)),
        load_pair(SECOND_ADDEND, args.second_addend, pair, addend_column(columns, column)),
        ROTATION == NOT_ROTATED ? vec2(0) : load_turn(args.rope_table, column.x, pair % HEAD_PAIRS, TURNING_PAIRS),
        dst_column(column.x));
}

bool stores_halves() { return OPEN_ENDING ? (FLAGS & HALVES) != 0 : DST_TYPE == TYPE_F16; }

void store_result(Address at, float value) {
    if (stores_halves()) store_float(TYPE_F16, at, value);
    else if (DST_TYPE == TYPE_F32) publish(DST == HANDED_OVER, at, value);
    else store_float(DST_TYPE, at, value);
}

void finish(Columns columns, uint pair, uvec3 column, Ending ending, vec2 sums) {
    if (DST_NUMBER_STRIDE != 0 && ending.dst_column >= args.dst_columns) return;
    if (ROUTED && columns.skipped) sums = vec2(0);
    vec2 addend = await_pair(ADDEND, FIRST, args.addend, columns, pair, column, ending.addend);
    vec2 second = await_pair(SECOND_ADDEND, SECOND, args.second_addend, columns, pair, column, ending.second_addend);
    if (ADDEND != ABSENT) sums += GATED ? vec2(addend.x, 0) : addend;
    if (FUNCTION != NO_FUNCTION) sums = vec2(activate(FUNCTION, sums.x), GATED ? sums.y : activate(FUNCTION, sums.y));
    if (ROTATION != NOT_ROTATED) sums = rotate(sums, ending.turn);
    if (SECOND_ADDEND != ABSENT) sums += GATED ? vec2(0, second.y) : second;

    uvec2 rows = rows_of(pair);
    Address dst = advance(args.dst.at, uvec3(ending.dst_column, column.yz), args.dst.stride.yzw);
    if (GATED) {
        bool limited = FUNCTION == NO_FUNCTION;
        float result = limited ? limited_glu(sums.x, sums.y, GLU_LIMIT, GLU_ALPHA, GLU_SHIFT) : sums.x * sums.y;
        store_result(advance(dst, rows.x, args.dst.stride.x), result);
    } else if (ADJACENT_PAIRS && stores_halves()) {
        F16x2(advance(dst, pair, 4)).v = f16vec2(sums);
    } else if (ADJACENT_PAIRS && DST_TYPE == TYPE_F32) {
        publish(DST == HANDED_OVER, advance(dst, pair, 8), sums);
    } else {
        store_result(advance(dst, rows.x, args.dst.stride.x), sums.x);
        if (rows.y < args.weights.shape.y) store_result(advance(dst, rows.y, args.dst.stride.x), sums.y);
    }
}

float inverse_rms(float sum_of_squares) { return inversesqrt(sum_of_squares / args.weights.shape.x + args.epsilon); }
