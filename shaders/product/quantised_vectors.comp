// Quantised weights times a few columns, at the speed of memory. Each workgroup rounds the columns to int8 in shared
// memory while its first weights are on their way, and then streams through its share of the rows.
#pragma variants QUANTISED_FORMAT INTEGER_DOT
#include "lib/kernel.glsl"
#include "product/vectors.glsl"

layout(constant_id = 23) const uint ROW_RUNS = 256;
// How many units of each row an invocation keeps in flight.
layout(constant_id = 24) const uint DEPTH = 2;
layout(constant_id = 25) const uint POLL = 0;

const uint UNITS = (ROW_RUNS + 3) / 4, STEP_UNITS = TEAM_SIZE * DEPTH, STEPS = (UNITS + STEP_UNITS - 1) / STEP_UNITS;
const uint TEAMS = SUBGROUP_SIZE / TEAM_SIZE;

// A column's runs lie by their number in the unit, then by unit: the order in which a team reads them.
const uint COLUMN_PLACES = 4 * UNITS, PLACES = COLUMNS * COLUMN_PLACES;
shared uvec4 codes[PLACES];
// Each run's scale, and its sum.
shared vec2 scales[PLACES];
shared float squares[NORM == NO_NORM ? 1 : PLACES];

// `a` holds signed bytes, or unsigned ones if `a_unsigned`, a constant; `b` holds signed ones.
#if INTEGER_DOT
#extension GL_EXT_integer_dot_product : require
int dot_bytes(uint a, bool a_unsigned, uint b) {
    return a_unsigned ? dotPacked4x8EXT(a, int(b)) : dotPacked4x8EXT(int(a), int(b));
}
#else
int dot_bytes(uint a, bool a_unsigned, uint b) {
    int sum = 0;
    [[unroll]] for (int bit = 0; bit < 32; bit += 8) {
        sum += (a_unsigned ? int(bitfieldExtract(a, bit, 8)) : bitfieldExtract(int(a), bit, 8)) * bitfieldExtract(int(b), bit, 8);
    }
    return sum;
}
#endif

float dot_runs(uvec4 a, bool a_unsigned, uvec4 b) {
    int sum = 0;
#if INTEGER_DOT && FORMAT == 3
    [[unroll]] for (uint i = 0; i < 4; i++) sum = a_unsigned ? dotPacked4x8AccSatEXT(a[i], int(b[i]), sum) : dotPacked4x8AccSatEXT(int(a[i]), int(b[i]), sum);
#else
    [[unroll]] for (uint i = 0; i < 4; i++) sum += dot_bytes(a[i], a_unsigned, b[i]);
#endif
    return float(sum);
}

// Activations on their way into shared memory.
struct RawRun {
    Address at;
    vec4 values[4];
    vec4 weights[4];
};

void glimpse_run(inout RawRun run) {
    [[unroll]] for (uint n = 0; n < 4; n++) run.values[n] = glimpse(ACTIVATIONS_HANDED_OVER, run.at + 16 * n);
}

uint position_of(uint place) { return run_position(RUN_ORDER, place % UNITS, place / UNITS % 4); }

RawRun load_run(Columns columns, uint place) {
    uint position = RAGGED ? min(position_of(place), ROW_RUNS - 1) : position_of(place);
    RawRun run;
    run.at = advance(row_address(args.activations, nth_column(columns, place / COLUMN_PLACES)), position, 64);
    if (NORM == WEIGHTED_NORM) {
        [[unroll]] for (uint n = 0; n < 4; n++) run.weights[n] = F32x4(advance(args.norm_weights, position, 64) + 16 * n).v;
    }
    if (POLL == 1 && ACTIVATIONS_HANDED_OVER && gl_SubgroupInvocationID == 0) await_word(true, run.at);
    if (POLL == 1) subgroupBarrier();
    glimpse_run(run);
    return run;
}

uint largest_word(RawRun run) {
    uvec4 words = floatBitsToUint(run.values[0]);
    [[unroll]] for (uint n = 1; n < 4; n++) words = max(words, floatBitsToUint(run.values[n]));
    return largest_of(words);
}

void quantise_run(RawRun run, uint place) {
    if (ACTIVATIONS_HANDED_OVER) while (must_wait(largest_word(run))) glimpse_run(run);
    float sum_of_squares = 0;
    vec4 largest = vec4(0);
    [[unroll]] for (uint n = 0; n < 4; n++) {
        sum_of_squares += dot(run.values[n], run.values[n]);
        if (NORM == WEIGHTED_NORM) run.values[n] *= run.weights[n];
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
    if (RAGGED && position_of(place) >= ROW_RUNS) scale = sum_of_squares = 0;
    codes[place] = bytes;
    scales[place] = vec2(scale, scale * dot_runs(uvec4(0x01010101u), false, bytes));
    if (NORM != NO_NORM) squares[place] = sum_of_squares;
}

Row rows[2];
Unit held[DEPTH][2];
vec2 sums[COLUMNS];

uint unit_of(uint step, uint depth) { return step * STEP_UNITS + depth * TEAM_SIZE + MEMBER; }

// Unconditional, since compilers shuffle the registers of a load that may not happen, and wait for it to do so.
void fetch(uint step) {
    [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) [[unroll]] for (uint which = 0; which < 2; which++) {
        uint unit = unit_of(step, depth);
        held[depth][which] = fetch_unit(rows[which], UNITS % STEP_UNITS == 0 ? unit : min(unit, UNITS - 1));
    }
}

void accumulate(uint depth, uint unit, uint r) {
    [[unroll]] for (uint which = 0; which < 2; which++) {
        Run run = decode_run(held[depth][which], unit, r);
        // A code counts this many times in the dot product.
        float weight = 1;
#ifdef RUN_BYTES
        run.codes = RUN_BYTES(held[depth][which], r) & 0x0f0f0f0fu << 4 * RUN_NIBBLE(r);
        weight = 1 + 15 * RUN_NIBBLE(r);
#endif
        [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
            uint place = column * COLUMN_PLACES + r * UNITS + unit;
            vec2 line = scales[place];
            float product = line.x / weight * dot_runs(run.codes, weight > 1, codes[place]);
            if (ZERO_CODE != 0) product -= ZERO_CODE * line.y;
            sums[column][which] += run.scale * product;
            if (HAS_OFFSET) sums[column][which] += run.offset * line.y;
        }
    }
}

void accumulate(uint step) {
    [[unroll]] for (uint depth = 0; depth < DEPTH; depth++) {
        uint unit = unit_of(step, depth);
        if (UNITS % STEP_UNITS != 0 && unit >= UNITS) continue;
        accumulate(depth, unit, 0);
        accumulate(depth, unit, 1);
        accumulate(depth, unit, 2);
        accumulate(depth, unit, 3);
    }
}

// The norm's factor for the column that this invocation finishes.
float own_column_factor() {
    float factor = 1;
    if (NORM != NO_NORM) [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
        float sum = 0;
        [[unroll]] for (uint first = 0; first < COLUMN_PLACES; first += SUBGROUP_SIZE) {
            uint place = first + gl_SubgroupInvocationID;
            if (COLUMN_PLACES % SUBGROUP_SIZE == 0 || place < COLUMN_PLACES) sum += squares[column * COLUMN_PLACES + place];
        }
        sum = cluster_sum(sum, SUBGROUP_SIZE);
        if (column == 0 || column == MEMBER) factor = inverse_rms(sum);
    }
    return factor;
}

// The totals of the column that this invocation finishes. Starts the sums afresh.
vec2 take_own_sums() {
    vec2 own;
    [[unroll]] for (uint column = 0; column < COLUMNS; column++) {
        vec2 total = cluster_sum(sums[column], TEAM_SIZE);
        if (column == 0 || column == MEMBER) own = total;
        sums[column] = vec2(0);
    }
    return own;
}

void main() {
    prepare_decoder();
    uint set = GROUP, part = peel(set, args.parts);
    Columns columns = nth_vectors(set, COLUMNS, ROUTING_HANDED_OVER);
    uvec3 own_column = nth_column(columns, MEMBER);
    // Neighbouring pairs go to different workgroups, so that a short matrix still reaches every core.
    uint team = gl_SubgroupInvocationID / TEAM_SIZE, pair = (gl_SubgroupID * args.parts.value + part) * TEAMS + team;
    rows = Row[](pair_row(columns.matrix, pair, 0), pair_row(columns.matrix, pair, 1));

    // Loads return in order, so what is there already goes first.
    if (ACTIVATIONS_HANDED_OVER) fetch(0);
    const uint EARLY_ROUNDS = PLACES > THREADS && NORM != WEIGHTED_NORM ? 2 : 1;
    RawRun early[EARLY_ROUNDS];
    [[unroll]] for (uint i = 0; i < EARLY_ROUNDS; i++) {
        if (i * THREADS + THREAD < PLACES) early[i] = load_run(columns, i * THREADS + THREAD);
    }
    if (!ACTIVATIONS_HANDED_OVER) fetch(0);
    Ending ending = load_ending(min(pair, pair_count() - 1), own_column);
    [[unroll]] for (uint i = 0; i < EARLY_ROUNDS; i++) {
        if (i * THREADS + THREAD < PLACES) quantise_run(early[i], i * THREADS + THREAD);
    }
    if (PLACES > EARLY_ROUNDS * THREADS) {
        [[dont_unroll]] for (uint place = EARLY_ROUNDS * THREADS + THREAD; place < PLACES; place += THREADS) {
            quantise_run(load_run(columns, place), place);
        }
    }
    barrier();
    if (pair - team >= pair_count()) return;

    float factor = own_column_factor();
    [[unroll]] for (uint column = 0; column < COLUMNS; column++) sums[column] = vec2(0);
    [[dont_unroll]] for (uint step = 0;;) {
        accumulate(step);
        step = STEPS == 1 ? 0 : (step + 1) % STEPS;
        if (step == 0) {
            vec2 own_sums = take_own_sums() * factor;
            if (MEMBER < columns.count && pair < pair_count()) finish(columns, pair, own_column, ending, own_sums);
            pair += args.parts.value * SUBGROUPS * TEAMS;
            if (pair - team >= pair_count()) break;
            rows = Row[](pair_row(columns.matrix, pair, 0), pair_row(columns.matrix, pair, 1));
            ending = load_ending(min(pair, pair_count() - 1), own_column);
        }
        fetch(step);
    }
}
