// A product in tiles on matrix units. Weights never touch shared memory: each invocation loads whole units and decodes
// them straight into its part of the left matrix. A sum does not care in which order it meets its terms, so each seat
// of a quad may supply a different unit, as long as the activations (pack_columns.comp) follow the same order.
#pragma variants FORMAT EMULATED
#include "lib/kernel.glsl"
#include "lib/arrival.glsl"
#include "lib/fragments.glsl"
#include "product/product.glsl"

// A warp computes ROW_BLOCKS times 8 pairs of rows by COLUMN_BLOCKS times 8 columns.
layout(constant_id = 10) const uint ROW_BLOCKS = 2;
layout(constant_id = 11) const uint COLUMN_BLOCKS = 8;
layout(constant_id = 12) const uint COLUMN_WARPS = 1;
// How many of a span's four runs pass through shared memory at once.
layout(constant_id = 13) const uint STAGE_RUNS = 1;
// Whether there are registers for the next span's weights while this span's are in use.
layout(constant_id = 14) const bool PREFETCH = false;

const uint ROW_WARPS = WARPS / COLUMN_WARPS, TILE_PAIRS = 8 * ROW_BLOCKS * ROW_WARPS;
const uint TILE_COLUMNS = 8 * COLUMN_BLOCKS * COLUMN_WARPS;
const uint COLUMN_PIECES = 8 * STAGE_RUNS, STAGE_PIECES = TILE_COLUMNS * COLUMN_PIECES, SPAN_STAGES = 4 / STAGE_RUNS;
const uint COPIES = (STAGE_PIECES + THREADS - 1) / THREADS;

shared uvec4 staged[2 * STAGE_PIECES];

// Odd columns swap their halves, so that two quads reading at once meet different banks.
uint staged_slot(uint column, uint piece) { return column * COLUMN_PIECES + (piece ^ column % 2 * 4); }

uint copy_offsets[COPIES];
uvec4 copies[COPIES];

bool copies_piece(uint i) { return STAGE_PIECES % THREADS == 0 || i * THREADS + THREAD < STAGE_PIECES; }

void load_stage(uint stage) {
    Address start = advance(args.activations.at, stage, 16 * COLUMN_PIECES);
    [[unroll]] for (uint i = 0; i < COPIES; i++) if (copies_piece(i)) copies[i] = U32x4(start + copy_offsets[i]).v;
}

void store_stage(uint side) {
    [[unroll]] for (uint i = 0; i < COPIES; i++) {
        uint piece = i * THREADS + THREAD;
        if (copies_piece(i)) staged[side + staged_slot(piece / COLUMN_PIECES, piece % COLUMN_PIECES)] = copies[i];
    }
}

// Half a run as f16: of each four values, 0 and 2, then 1 and 3.
uvec4 decode_halves(Run run, uint run_half) {
#if QUANTISED
    uvec2 words = run_half == 0 ? run.codes.xy : run.codes.zw;
    // With this exponent a byte's bits count in ones: the half is 1024 + 128 + code.
    uvec4 biased = uvec4(words.x, words.x >> 8, words.y, words.y >> 8) & 0x00ff00ffu ^ 0x64806480u;
    f16vec2 scale = f16vec2(run.scale), offset = f16vec2(run.offset);
    uvec4 halves;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        precise f16vec2 codes = unpackFloat2x16(biased[i]) - f16vec2(1152 + ZERO_CODE);
        halves[i] = packFloat2x16(HAS_OFFSET ? fma(codes, scale, offset) : codes * scale);
    }
    return halves;
#else
    if (FORMAT == TYPE_F16 && ALIGNED) {
        uint first = run.first + 8 * run_half;
        uvec4 words = RAGGED && first >= run.row.blocks ? uvec4(0) : U32x4(advance(run.row.body, first, 2)).v;
        return uvec4(transpose_halves(words.x, words.y), transpose_halves(words.z, words.w));
    }
    vec4 low = run_values(run, 2 * run_half), high = run_values(run, 2 * run_half + 1);
    return uvec4(to_halves(low.xz), to_halves(low.yw), to_halves(high.xz), to_halves(high.yw));
#endif
}

Row rows[ROW_BLOCKS][2];
Unit held[ROW_BLOCKS][2], next[ROW_BLOCKS][2];
Sums sums[ROW_BLOCKS][COLUMN_BLOCKS];
vec4 totals[ROW_BLOCKS][COLUMN_BLOCKS];

void fetch_span(uint span) {
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint which = 0; which < 2; which++) {
        next[i][which] = fetch_unit(rows[i][which], 4 * span + SEAT);
    }
}

void multiply_spans(uint first_span, uint end_span, uint first_column, uint column_count) {
    load_stage(first_span * SPAN_STAGES);
    fetch_span(first_span);
    uint side = 0;
    [[dont_unroll]] for (uint span = first_span; span < end_span; span++) {
        bool more = span + 1 < end_span;
        [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) held[i] = next[i];
        UNROLLED for (uint r = 0; r < 4; r++) {
            if (r % STAGE_RUNS == 0) {
                side = STAGE_PIECES - side;
                store_stage(side);
                if (more || r + STAGE_RUNS < 4) load_stage(span * SPAN_STAGES + r / STAGE_RUNS + 1);
                if (PREFETCH && r == 0 && more) fetch_span(span + 1);
                barrier();
            }
            UNROLLED for (uint run_half = 0; run_half < 2; run_half++) {
                uvec4 left[ROW_BLOCKS][2];
                [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) {
                    uvec4 first = decode_halves(decode_run(held[i][0], 4 * span + SEAT, r), run_half);
                    uvec4 second = decode_halves(decode_run(held[i][1], 4 * span + SEAT, r), run_half);
                    left[i][0] = uvec4(first.x, second.x, first.y, second.y);
                    left[i][1] = uvec4(first.z, second.z, first.w, second.w);
                }
                if (!PREFETCH && r == 3 && run_half == 1 && more) fetch_span(span + 1);
                UNROLLED for (uint j = 0; j < COLUMN_BLOCKS; j++) {
                    // An expert's tile is often far from full.
                    if (ROUTED && j % 2 == 0 && j > 0 && warp_agrees(first_column + 8 * j >= column_count)) break;
                    uint piece = 8 * (r % STAGE_RUNS) + 4 * run_half + SEAT;
                    uvec4 right = staged[side + staged_slot(first_column + QUAD, piece) + 8 * j * COLUMN_PIECES];
                    UNROLLED for (uint i = 0; i < ROW_BLOCKS; i++) sums[i][j] = multiply_add(left[i][0], right.xy, sums[i][j]);
                    UNROLLED for (uint i = 0; i < ROW_BLOCKS; i++) sums[i][j] = multiply_add(left[i][1], right.zw, sums[i][j]);
                }
            }
        }
    }
}

// The sums of the workgroups that shared this tile's spans, added in order. True in the one that then holds them.
bool gather_parts(uint tile, uint part) {
    const uint PART_BYTES = ROW_BLOCKS * COLUMN_BLOCKS * THREADS * 16;
    Address first = advance(args.partial_sums, tile * args.parts, PART_BYTES) + 16 * THREAD;
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) {
        SharedF32x4(advance(first, part, PART_BYTES) + (i * COLUMN_BLOCKS + j) * THREADS * 16).v = totals[i][j];
        totals[i][j] = vec4(0);
    }
    if (!is_last_to_arrive(advance(args.arrivals, tile, 4), args.parts)) return false;

    // Small tiles read several parts at once, or they would only wait for one load after another.
    const uint AT_ONCE = ROW_BLOCKS * COLUMN_BLOCKS >= 16 ? 1 : 16 / (ROW_BLOCKS * COLUMN_BLOCKS);
    for (uint start = 0; start < args.parts; start += AT_ONCE) [[unroll]] for (uint n = 0; n < AT_ONCE; n++) {
        Address at = advance(first, start + n, PART_BYTES);
        [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) {
            totals[i][j] += start + n < args.parts ? SharedF32x4(at + (i * COLUMN_BLOCKS + j) * THREADS * 16).v : vec4(0);
        }
    }
    return true;
}

struct ColumnFacts {
    uvec3 index;
    float factor;
};
shared ColumnFacts column_facts[TILE_COLUMNS];

void main() {
    prepare_decoder();
    // Tiles that read the same weights run side by side, and so find them in the cache.
    uint part = GROUP % args.parts, tile_number = GROUP / args.parts;
    uint row_tiles = ceil_div(pair_count(), TILE_PAIRS), column_tiles = GROUP_COUNT / args.parts / row_tiles;
    Columns tile = nth_tile(ROUTED ? tile_number / row_tiles : tile_number % column_tiles, TILE_COLUMNS);
    if (tile.count == 0) return;
    uint row_tile = ROUTED ? tile_number % row_tiles : tile_number / column_tiles;
    uint first_pair = row_tile * TILE_PAIRS + WARP % ROW_WARPS * 8 * ROW_BLOCKS + QUAD;
    uint first_column = WARP / ROW_WARPS * 8 * COLUMN_BLOCKS, spans = ceil_div(args.weights.shape.x, SPAN_VALUES);

    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) {
        rows[i] = Row[](pair_row(tile.matrix, first_pair + 8 * i, 0), pair_row(tile.matrix, first_pair + 8 * i, 1));
        [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) sums[i][j] = Sums(0);
    }
    for (uint column = THREAD; column < TILE_COLUMNS; column += THREADS) column_facts[column].index = tile_column(tile, column);
    barrier();
    [[unroll]] for (uint i = 0; i < COPIES; i++) {
        uint piece = i * THREADS + THREAD;
        uvec3 offsets = column_facts[piece / COLUMN_PIECES % TILE_COLUMNS].index * args.activations.stride.yzw;
        copy_offsets[i] = offsets.x + offsets.y + offsets.z + piece % COLUMN_PIECES * 16;
    }
    // There are never more columns than invocations.
    float factor;
    if (THREAD < TILE_COLUMNS) factor = F32(row_address(args.activations, column_facts[THREAD].index) + spans * SPAN_VALUES * 2).v;

    multiply_spans(part * spans / args.parts, (part + 1) * spans / args.parts, first_column, tile.count);

    if (THREAD < TILE_COLUMNS) column_facts[THREAD].factor = factor;
    barrier();
    [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) {
        totals[i][j] = SUMS_VALUES(sums[i][j]);
    }
    if (args.parts > 1 && !gather_parts(tile_number, part)) return;

    [[unroll]] for (uint j = 0; j < COLUMN_BLOCKS; j++) {
        // A store may alias a later load, so loads only overlap if they are written first.
        Ending endings[2][ROW_BLOCKS];
        uint column = first_column + 8 * j + 2 * SEAT;
        [[unroll]] for (uint n = 0; n < 2; n++) [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) {
            endings[n][i] = load_ending(min(first_pair + 8 * i, pair_count() - 1), column_facts[column + n].index);
        }
        [[unroll]] for (uint n = 0; n < 2; n++) [[unroll]] for (uint i = 0; i < ROW_BLOCKS; i++) {
            vec2 pair_sums = vec2(totals[i][j][n], totals[i][j][n + 2]) * column_facts[column + n].factor;
            if (column + n < tile.count && first_pair + 8 * i < pair_count()) finish(tile, endings[n][i], pair_sums);
        }
    }
}
