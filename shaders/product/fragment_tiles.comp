// A product in tiles on matrix units. Weights never touch shared memory: each invocation loads whole units and decodes
// them straight into its part of the left matrix. A sum does not care in which order it meets its terms, so each seat
// of a quad may supply a different unit, as long as the activations (pack_columns.comp) follow the same order.
#pragma variants FORMAT EMULATED BFLOAT
#include "lib/kernel.glsl"
#include "lib/arrival.glsl"
#include "lib/fragments.glsl"
#include "product/product.glsl"

// A warp computes ROW_BLOCKS times 8 pairs of rows by COLUMN_BLOCKS times 8 columns.
layout(constant_id = 21) const uint ROW_BLOCKS = 2;
layout(constant_id = 22) const uint COLUMN_BLOCKS = 8;
// How many of a step's runs pass through shared memory at once.
layout(constant_id = 23) const uint STAGE_RUNS = 1;
// Whether several workgroups share each tile's steps.
layout(constant_id = 24) const bool IN_PARTS = false;
layout(constant_id = 25) const bool ACTIVATIONS_HANDED_OVER = false;
// The runs that an invocation takes in a *step* of the main loop, 2 or 4. With quantised weights, a step is a span.
layout(constant_id = 26) const uint STEP_RUNS = 4;

const uint STEP_VALUES = 64 * STEP_RUNS, STEP_STAGES = STEP_RUNS / STAGE_RUNS;

#include "product/fragment_weights.glsl"

const uint TILE_PAIRS = 8 * ROW_BLOCKS * WARPS, TILE_COLUMNS = 8 * COLUMN_BLOCKS;
const uint COLUMN_PIECES = 8 * STAGE_RUNS, STAGE_PIECES = TILE_COLUMNS * COLUMN_PIECES;
const uint COPIES = (STAGE_PIECES + THREADS - 1) / THREADS;

shared uvec4 staged[2 * STAGE_PIECES];

// Odd columns swap their halves, so that two quads reading at once meet different banks.
uint staged_slot(uint column, uint piece) { return column * COLUMN_PIECES + (piece ^ column % 2 * 4); }

uint copy_offsets[COPIES];
vec4 copies[COPIES];
Address copied_from;

bool copies_piece(uint i) { return STAGE_PIECES % THREADS == 0 || i * THREADS + THREAD < STAGE_PIECES; }

void load_stage(uint stage) {
    copied_from = advance(args.activations.at, stage, 16 * COLUMN_PIECES);
    [[unroll]] for (uint i = 0; i < COPIES; i++) {
        copies[i] = glimpse(ACTIVATIONS_HANDED_OVER, copied_from + copy_offsets[i]);
    }
}

void store_stage(uint side) {
    [[unroll]] for (uint i = 0; i < COPIES; i++) {
        uint piece = i * THREADS + THREAD;
        uvec4 halves = floatBitsToUint(await_again(ACTIVATIONS_HANDED_OVER, copied_from + copy_offsets[i], copies[i]));
        if (copies_piece(i)) staged[side + staged_slot(piece / COLUMN_PIECES, piece % COLUMN_PIECES)] = halves;
    }
}

Sums sums[ROW_BLOCKS][COLUMN_BLOCKS];
vec4 totals[ROW_BLOCKS][COLUMN_BLOCKS];
// Where the current stage lies in `staged`.
uint side;

void multiply_half_run(uint step, uint next_step, uint r, uint run_half) {
    if (r % STAGE_RUNS == 0 && run_half == 0) {
        side = STEP_STAGES == 1 ? STAGE_PIECES - side : r / STAGE_RUNS % 2 * STAGE_PIECES;
        store_stage(side);
        load_stage(r + STAGE_RUNS < STEP_RUNS ? step * STEP_STAGES + r / STAGE_RUNS + 1 : next_step * STEP_STAGES);
        fetch_before(r, next_step);
        barrier();
    }
    uvec4 left[ROW_BLOCKS][2];
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) {
        uvec4 first = weight_halves(i, 0, step, r, run_half), second = weight_halves(i, 1, step, r, run_half);
        left[i][0] = uvec4(first.x, second.x, first.y, second.y);
        left[i][1] = uvec4(first.z, second.z, first.w, second.w);
    }
    if (run_half == 1) fetch_after(r, step, next_step);
    uint first_slot = side + staged_slot(QUAD, 4 * run_half + SEAT) + 8 * (r % STAGE_RUNS);
    // An expert's empty columns are multiplied too: branches around them cost more than they save.
    UNROLLED for (uint j = 0; j < COLUMN_BLOCKS; j++) {
        uvec4 right = staged[first_slot + 8 * j * COLUMN_PIECES];
        UNROLLED for (uint i = 0; i < ROW_BLOCKS; i++) sums[i][j] = multiply_add(left[i][0], right.xy, sums[i][j]);
        UNROLLED for (uint i = 0; i < ROW_BLOCKS; i++) sums[i][j] = multiply_add(left[i][1], right.zw, sums[i][j]);
    }
}

void multiply_run(uint step, uint next_step, uint r) {
    multiply_half_run(step, next_step, r, 0);
    multiply_half_run(step, next_step, r, 1);
}

void multiply_steps(uint first_step, uint end_step) {
    side = 0;
    [[dont_unroll]] for (uint step = first_step; step < end_step; step++) {
        uint next_step = min(step + 1, end_step - 1);
        enter_step();
        // Spelled out, because a loop this long is not always unrolled, and then the units end up in memory.
        multiply_run(step, next_step, 0);
        multiply_run(step, next_step, 1);
        if (STEP_RUNS > 2) multiply_run(step, next_step, 2);
        if (STEP_RUNS > 2) multiply_run(step, next_step, 3);
    }
}

// The sums of the workgroups that shared this tile's steps, added in order. True in the one that then holds them.
bool gather_parts(uint tile, uint part) {
    const uint PART_BYTES = ROW_BLOCKS * COLUMN_BLOCKS * THREADS * 16;
    uint parts = args.parts.value;
    Address first = advance(args.partial_sums, tile * parts, PART_BYTES) + 16 * THREAD;
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) {
        SharedF32x4(advance(first, part, PART_BYTES) + (i * COLUMN_BLOCKS + j) * THREADS * 16).v = totals[i][j];
        totals[i][j] = vec4(0);
    }
    if (!is_last_to_arrive(advance(args.arrivals, tile, 4), parts)) return false;

    // As many parts as the registers hold are read at once, or each would wait for the one before.
    const uint AT_ONCE = ROW_BLOCKS == 1 ? 8 / (COLUMN_BLOCKS / 2 + 1) : COLUMN_BLOCKS <= 4 ? 4 : 2;
    [[dont_unroll]] for (uint from = 0; from < parts; from += AT_ONCE) [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
        Address at = advance(first, from + n, PART_BYTES);
        bool exists = n == 0 || from + n < parts;
        [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) {
            totals[i][j] += exists ? SharedF32x4(at + (i * COLUMN_BLOCKS + j) * THREADS * 16).v : vec4(0);
        }
    }
    return true;
}

// There are never more columns than invocations.
shared uint column_numbers[TILE_COLUMNS];
shared float column_factors[TILE_COLUMNS];

uvec3 own_column(Columns tile, uint n) { return column_index(ROUTED ? column_numbers[n] : tile_column(tile, n)); }

// Pairs and columns past the end repeat the last. Storing it again is quicker than a branch for each result, and does
// no harm unless an addend may lie in the same memory. An expert's tile has too many of them.
const bool STORES_REPEATS = ROW_BLOCKS > 1 && !ROUTED && ADDEND == ABSENT && SECOND_ADDEND == ABSENT;

void finish_blocks(Columns tile, uint first_pair) {
    // A store may alias a later load, so loads only overlap if they are written first.
    const uint AT_ONCE = COLUMN_BLOCKS % 4 == 0 ? 4 : COLUMN_BLOCKS % 2 == 0 ? 2 : 1;
    [[unroll]] for (uint first_block = 0; first_block < COLUMN_BLOCKS; first_block += AT_ONCE) {
        Ending endings[2 * AT_ONCE][ROW_BLOCKS];
        uint first = 8 * first_block + 2 * SEAT;
        [[unroll]] for (uint n = 0; n < 2 * AT_ONCE; n++) [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) {
            uint column = first + n / 2 * 8 + n % 2;
            endings[n][i] = load_ending(tile, min(first_pair + 8 * i, pair_count() - 1), own_column(tile, column));
        }
        [[unroll]] for (uint n = 0; n < 2 * AT_ONCE; n++) [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) {
            uint column = first + n / 2 * 8 + n % 2, pair = first_pair + 8 * i;
            vec4 block = totals[i][first_block + n / 2];
            vec2 pair_sums = (n % 2 == 0 ? block.xz : block.yw) * column_factors[column];
            if (STORES_REPEATS || (column < tile.count && pair < pair_count())) {
                finish(tile, min(pair, pair_count() - 1), own_column(tile, column), endings[n][i], pair_sums);
            }
        }
    }
}

void main() {
    prepare_decoder(args.codebook);
    // Tiles that read the same weights run side by side, and so find them in the cache.
    uint tile_number = GROUP, part = IN_PARTS ? peel(tile_number, args.parts) : 0, row_tile = tile_number;
    Columns tile = nth_tile(peel(row_tile, args.sets), TILE_COLUMNS);
    if (ROUTED && tile.count == 0) return;
    uint first_pair = row_tile * TILE_PAIRS + WARP * 8 * ROW_BLOCKS + QUAD;
    uint steps = ceil_div(args.weights.shape.x, STEP_VALUES);
    uint first_step = IN_PARTS ? quotient(part * steps, args.parts) : 0;

    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) {
        rows[i] = Row[](pair_row(tile.matrix, first_pair + 8 * i, 0), pair_row(tile.matrix, first_pair + 8 * i, 1));
        [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) sums[i][j] = Sums(0);
    }
    start_fetching(first_step);
    if (ROUTED) {
        if (THREAD < TILE_COLUMNS) column_numbers[THREAD] = tile_column(tile, THREAD);
        barrier();
    }
    [[unroll]] for (uint i = 0; i < COPIES; i++) {
        uint piece = i * THREADS + THREAD;
        uvec3 offsets = own_column(tile, piece / COLUMN_PIECES % TILE_COLUMNS) * args.activations.stride.yzw;
        copy_offsets[i] = offsets.x + offsets.y + offsets.z + packed_piece(piece % COLUMN_PIECES) * 16;
    }
    load_stage(first_step * STEP_STAGES);
    if (THREAD < TILE_COLUMNS) {
        Address column = row_address(args.activations, own_column(tile, THREAD));
        uint packed_bytes = ceil_div(args.weights.shape.x, SPAN_VALUES) * SPAN_VALUES * 2;
        column_factors[THREAD] = await_float(ACTIVATIONS_HANDED_OVER, column + packed_bytes);
    }

    multiply_steps(first_step, IN_PARTS ? quotient((part + 1) * steps, args.parts) : steps);

    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) {
        totals[i][j] = SUMS_VALUES(sums[i][j]);
    }
    if (!IN_PARTS || gather_parts(tile_number, part)) finish_blocks(tile, first_pair);
}
