// What all matrix products share: their arguments, which rows and columns they combine, and what becomes of the sums.
//
// Kernels compute rows in *pairs*, chosen so that the ops fused behind the product need nothing more: a gate with its
// up row, the two elements that RoPE turns together, or else neighbours.
#include "lib/activation.glsl"
#include "lib/format.glsl"
#include "lib/rotation.glsl"

const uint NO_FUNCTION = 0xffffffffu;

layout(constant_id = 5) const bool ROUTED = false;
layout(constant_id = 6) const bool GATED = false;
layout(constant_id = 7) const uint FUNCTION = NO_FUNCTION;
layout(constant_id = 8) const uint ROTATION = NOT_ROTATED;
layout(constant_id = 9) const uint DST_TYPE = TYPE_F32;

// A tensor of the result's shape. Absent if `at` is zero.
struct Operand {
    Address at;
    uvec4 stride;
};

ARGUMENTS(
    Tensor weights;
    Address up_weights;
    Tensor activations;
    Address norm_weights;
    Operand addend;
    // Added to the up rows if GATED, else last of all.
    Operand second_addend;
    Operand dst;
    // Which of dst's columns each column goes to.
    Address dst_numbers;
    Address rope_table;
    // Expert numbers for the vector kernels, the output of group_by_expert.comp for the tiled ones.
    Address routing;
    Address partial_sums;
    Address arrivals;
    uint dst_number_stride;
    uint dst_columns;
    uint head_pairs;
    uint turning_pairs;
    // The bytes between two tokens' expert numbers, or the number of tiles.
    uint routing_stride;
    float epsilon;
    // Among how many workgroups the rows (in vector kernels) or the spans (in tiled ones) are divided.
    uint parts;
)

uint pair_count() { return GATED ? args.weights.shape.y : ceil_div(args.weights.shape.y, 2); }

// The second may lie past the last row.
uvec2 rows_of(uint pair) {
    if (GATED) return uvec2(pair);
    if (ROTATION != ROTATED_HALVES) return 2 * pair + uvec2(0, 1);
    uint in_head = pair % args.head_pairs;
    return 2 * (pair - in_head) + rotation_pair(ROTATION, in_head, args.turning_pairs, 0);
}

// One of the two rows of a pair. Pairs past the end repeat the last.
Row pair_row(uvec2 matrix, uint pair, uint which) {
    Tensor weights = args.weights;
    if (GATED && which == 1) weights.at = args.up_weights;
    return weight_row(weights, uvec3(min(rows_of(min(pair, pair_count() - 1))[which], weights.shape.y - 1), matrix));
}

// Some of the columns that one matrix of weights multiplies.
struct Columns {
    uvec2 matrix;
    uint first;
    uint count;
    // Routed to no expert, as by the number -1: the product is zero.
    bool skipped;
};

Columns routed_columns(uint expert, uint first, uint count) {
    uint experts = args.weights.shape.z;
    return Columns(uvec2(min(expert, experts - 1), 0), first, count, expert >= experts);
}

// Columns are numbered through all of the activations' batches, so those that share a matrix follow one another.
uvec3 column_index(uint number) { return unflatten(number, args.activations.shape.yzw); }

// The nth set of up to `width` columns of a product without routing.
Columns nth_columns(uint n, uint width) {
    uvec4 shape = args.activations.shape;
    uint per_matrix = shape.y * (shape.z / args.weights.shape.z), sets = ceil_div(per_matrix, width);
    uint batch = n / sets, first = n % sets * width;
    uvec2 matrix = uvec2(batch % args.weights.shape.z, batch / args.weights.shape.z / (shape.w / args.weights.shape.w));
    return Columns(matrix, batch * per_matrix + first, min(width, per_matrix - first), false);
}

// The same where routing gives each column its own expert.
Columns nth_vectors(uint n, uint width) {
    if (!ROUTED) return nth_columns(n, width);
    uvec3 column = column_index(n);
    return routed_columns(U32(advance(args.routing, column.y, args.routing_stride) + 4 * column.x).v, n, 1);
}

// The same where routed columns have been grouped by expert. Spare tiles are empty.
Columns nth_tile(uint n, uint width) {
    if (!ROUTED) return nth_columns(n, width);
    uvec4 tile = U32x4(advance(args.routing, n, 16)).v;
    return routed_columns(tile.x, tile.y, tile.z);
}

// Columns past the end repeat the last.
uvec3 tile_column(Columns tile, uint n) {
    uint number = tile.first + min(n, tile.count - 1);
    return column_index(ROUTED ? U32(advance(advance(args.routing, args.routing_stride, 16), number, 4)).v : number);
}

// All that `finish` needs from memory, apart so that it can be loaded while the sums are made.
struct Ending {
    uvec2 rows;
    uvec3 column;
    vec2 addend;
    vec2 second_addend;
    vec2 turn;
};

vec2 load_pair(Operand operand, uvec2 rows, uvec3 column) {
    if (operand.at == 0) return vec2(0);
    Address at = advance(operand.at, column, operand.stride.yzw);
    uvec2 inside = min(rows, args.weights.shape.y - 1);
    return vec2(F32(advance(at, inside.x, operand.stride.x)).v, F32(advance(at, inside.y, operand.stride.x)).v);
}

Ending load_ending(uint pair, uvec3 column) {
    Ending ending;
    ending.rows = rows_of(pair);
    ending.addend = load_pair(args.addend, ending.rows, column);
    ending.second_addend = load_pair(args.second_addend, ending.rows, column);
    if (ROTATION != NOT_ROTATED) {
        ending.turn = load_turn(args.rope_table, column.x, pair % args.head_pairs, args.turning_pairs);
    }
    ending.column = column;
    if (args.dst_numbers != 0) ending.column.x = U32(advance(args.dst_numbers, column.x, args.dst_number_stride)).v;
    return ending;
}

void finish(Columns columns, Ending ending, vec2 sums) {
    if (ROUTED && columns.skipped) sums = vec2(0);
    if (ending.column.x >= args.dst_columns) return;
    Address at = advance(args.dst.at, ending.column, args.dst.stride.yzw);
    if (GATED) {
        sums = vec2(activate(FUNCTION, sums.x + ending.addend.x) * (sums.y + ending.second_addend.y));
    } else {
        sums += ending.addend;
        if (FUNCTION != NO_FUNCTION) sums = vec2(activate(FUNCTION, sums.x), activate(FUNCTION, sums.y));
        if (ROTATION != NOT_ROTATED) sums = rotate(sums, ending.turn);
        sums += ending.second_addend;
        if (ending.rows.y < args.weights.shape.y) {
            store_float(DST_TYPE, advance(at, ending.rows.y, args.dst.stride.x), sums.y);
        }
    }
    store_float(DST_TYPE, advance(at, ending.rows.x, args.dst.stride.x), sums.x);
}

float inverse_rms(float sum_of_squares) { return inversesqrt(sum_of_squares / args.weights.shape.x + args.epsilon); }
