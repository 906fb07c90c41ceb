// Quantised weights times a few columns, at the speed of memory. Each workgroup rounds the columns to int8 in shared
// memory while its first weights are on their way, and then streams through its share of the rows.
// An RMS norm before the product costs nothing: its weights apply on the way in, its divisor on the way out.
#pragma variants QUANTISED_FORMAT INTEGER_DOT
#include "lib/kernel.glsl"
#include "lib/reduce.glsl"
#include "product/product.glsl"

layout(constant_id = 10) const bool NORMALISED = false;
layout(constant_id = 11) const uint COLUMNS = 1;
// A *team* of this many invocations shares a pair of rows. At least COLUMNS.
layout(constant_id = 12) const uint TEAM_SIZE = 32;
layout(constant_id = 13) const uint ROW_RUNS = 256;
// How many units of each row an invocation keeps in flight.
layout(constant_id = 14) const uint DEPTH = 2;

const uint UNITS = (ROW_RUNS + 3) / 4, STEP_UNITS = TEAM_SIZE * DEPTH, STEPS = (UNITS + STEP_UNITS - 1) / STEP_UNITS;
const uint TEAMS = SUBGROUP_SIZE / TEAM_SIZE;

// A column's runs lie by their number in the unit, then by unit: the order in which a team reads them.
const uint COLUMN_SLOTS = 4 * UNITS, SLOTS = COLUMNS * COLUMN_SLOTS;
shared uvec4 codes[SLOTS];
// Each run's scale, and its sum.
shared vec2 scales[SLOTS];
shared float squares[NORMALISED ? SLOTS : 1];

#if INTEGER_DOT
#extension GL_EXT_integer_dot_product : require
int dot_bytes(uint a, uint b) { return dotPacked4x8EXT(int(a), int(b)); }
#else
int dot_bytes(uint a, uint b) {
    int sum = 0;
    [[unroll]] for (int bit = 0; bit < 32; bit += 8) sum += bitfieldExtract(int(a), bit, 8) * bitfieldExtract(int(b), bit, 8);
    return sum;
}
#endif

int dot_bytes(uvec4 a, uvec4 b) {
    return dot_bytes(a.x, b.x) + dot_bytes(a.y, b.y) + dot_bytes(a.z, b.z) + dot_bytes(a.w, b.w);
}

struct RawRun {
    vec4 values[4];
    vec4 weights[4];
};

RawRun load_run(Columns columns, uint slot) {
    uint column = min(slot / COLUMN_SLOTS, columns.count - 1);
    uint position = run_position(RUN_ORDER, slot % UNITS, slot / UNITS % 4);
    Address values = row_address(args.activations, column_index(columns.first + column));
    RawRun run;
    [[unroll]] for (uint n = 0; n < 4; n++) {
        uint offset = 64 * position + 16 * n;
        bool inside = slot < SLOTS && (!RAGGED || position < ROW_RUNS);
        run.values[n] = inside ? F32x4(values + offset).v : vec4(0);
        if (NORMALISED) run.weights[n] = inside && args.norm_weights != 0 ? F32x4(args.norm_weights + offset).v : vec4(1);
    }
    return run;
}

void quantise_run(RawRun run, uint slot) {
    if (slot >= SLOTS) return;
    float sum_of_squares = 0;
    vec4 largest = vec4(0);
    [[unroll]] for (uint n = 0; n < 4; n++) {
        sum_of_squares += dot(run.values[n], run.values[n]);
        if (NORMALISED) run.values[n] *= run.weights[n];
        largest = max(largest, abs(run.values[n]));
    }
    float scale = max(max(max(largest.x, largest.y), max(largest.z, largest.w)), 1e-30) / 127;
    uvec4 bytes;
    [[unroll]] for (uint n = 0; n < 4; n++) {
        // Adding 1.5 * 2^23 leaves the nearest integer in the low bits, sooner than a conversion would.
        uvec4 rounded = floatBitsToUint(fma(run.values[n], vec4(1 / scale), vec4(12582912)));
        uvec2 halves = uvec2(bitfieldInsert(rounded.x, rounded.y, 8, 8), bitfieldInsert(rounded.z, rounded.w, 8, 8));
        bytes[n] = bitfieldInsert(halves.x, halves.y, 16, 16);
    }
    // max() drops a NaN, which must reach the result.
    if (isnan(sum_of_squares)) scale = sum_of_squares;
    codes[slot] = bytes;
    scales[slot] = vec2(scale, scale * dot_bytes(bytes, uvec4(0x01010101u)));
    if (NORMALISED) squares[slot] = sum_of_squares;
}

Unit held[DEPTH][2];
vec2 sums[COLUMNS];

uint unit_of(uint step, uint depth) { return step * STEP_UNITS + depth * TEAM_SIZE + THREAD % TEAM_SIZE; }

bool in_row(uint unit) { return UNITS % STEP_UNITS == 0 || unit < UNITS; }

void fetch(Row rows[2], uint step, uint depth) {
    uint unit = unit_of(step, depth);
    if (in_row(unit)) [[unroll]] for (uint which = 0; which < 2; which++) held[depth][which] = fetch_unit(rows[which], unit);
}

void accumulate(uint step, uint depth) {
    uint unit = unit_of(step, depth);
    if (in_row(unit)) [[unroll]] for (uint r = 0; r < 4; r++) {
        Run runs[2] = {decode_run(held[depth][0], unit, r), decode_run(held[depth][1], unit, r)};
        [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
            uint slot = column * COLUMN_SLOTS + r * UNITS + unit;
            uvec4 bytes = codes[slot];
            vec2 line = scales[slot];
            [[unroll]] for (uint which = 0; which < 2; which++) {
                float product = line.x * dot_bytes(runs[which].codes, bytes);
                if (ZERO_CODE != 0) product -= ZERO_CODE * line.y;
                sums[column][which] += runs[which].scale * product;
                if (HAS_OFFSET) sums[column][which] += runs[which].offset * line.y;
            }
        }
    }
}

// The norm's factor for the column that this invocation finishes.
float own_column_factor() {
    float factor = 1;
    if (NORMALISED) [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
        float sum = 0;
        [[unroll]] for (uint first = 0; first < COLUMN_SLOTS; first += SUBGROUP_SIZE) {
            uint slot = first + gl_SubgroupInvocationID;
            if (slot < COLUMN_SLOTS) sum += squares[column * COLUMN_SLOTS + slot];
        }
        sum = subgroupAdd(sum);
        if (column == THREAD % TEAM_SIZE) factor = inverse_rms(sum);
    }
    return factor;
}

void main() {
    prepare_decoder();
    Columns columns = nth_vectors(GROUP / args.parts, COLUMNS);
    // Loads return in order, so the columns, which are needed first, go ahead of the weights.
    const uint EARLY_ROUNDS = SLOTS > THREADS ? 2 : 1;
    RawRun early[EARLY_ROUNDS];
    [[unroll]] for (uint i = 0; i < EARLY_ROUNDS; i++) early[i] = load_run(columns, i * THREADS + THREAD);

    // Neighbouring pairs go to different workgroups, so that a short matrix still reaches every core.
    uint first_pair = (gl_SubgroupID * args.parts + GROUP % args.parts) * TEAMS, pair_step = args.parts * SUBGROUPS * TEAMS;
    uint team = gl_SubgroupInvocationID / TEAM_SIZE;
    Row rows[2] = {pair_row(columns.matrix, first_pair + team, 0), pair_row(columns.matrix, first_pair + team, 1)};
    if (first_pair < pair_count()) [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) fetch(rows, 0, depth);

    [[unroll]] for (uint i = 0; i < EARLY_ROUNDS; i++) quantise_run(early[i], i * THREADS + THREAD);
    for (uint slot = EARLY_ROUNDS * THREADS + THREAD; slot < SLOTS; slot += THREADS) quantise_run(load_run(columns, slot), slot);
    barrier();

    uint own_column = THREAD % TEAM_SIZE;
    uvec3 own_index = column_index(columns.first + own_column);
    float factor = own_column_factor();
    for (; first_pair < pair_count(); first_pair += pair_step) {
        uint pair = first_pair + team;
        bool finishes = own_column < columns.count && pair < pair_count();
        Ending ending;
        if (finishes) ending = load_ending(pair, own_index);

        [[unroll]] for (uint column = 0; column < COLUMNS; column++) sums[column] = vec2(0);
        [[dont_unroll]] for (uint step = 0; step < STEPS; step++) {
            bool last = step == STEPS - 1;
            if (last) rows = Row[](pair_row(columns.matrix, pair + pair_step, 0), pair_row(columns.matrix, pair + pair_step, 1));
            [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) {
                accumulate(step, depth);
                if (!last || first_pair + pair_step < pair_count()) fetch(rows, last ? 0 : step + 1, depth);
            }
        }

        vec2 own_sums;
        [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
            vec2 total = cluster_sum(sums[column], TEAM_SIZE);
            if (column == 0 || column == own_column) own_sums = total;
        }
        if (finishes) finish(columns, ending, own_sums * factor);
    }
}
