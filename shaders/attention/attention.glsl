// What the attention kernels share. A *row* is one head of one token, numbered so that the heads which share keys and
// values follow one another; a *cell* is a key with its value. Scores are kept as powers of two.
// Cells are numbered as the mask's columns. Their *places* in the cache are the same, unless each batch lists its own.
#include "lib/activation.glsl"
#include "lib/alibi.glsl"
#include "lib/divisor.glsl"

layout(constant_id = 2) const uint KEY_SIZE = 128;
layout(constant_id = 3) const uint VALUE_SIZE = 128;
// How many heads share each head of keys and values, and how many of those there are.
layout(constant_id = 4) const uint SHARED_HEADS = 1;
layout(constant_id = 5) const uint CACHE_HEADS = 1;
// No mask; one that serves all heads, and can be read four cells at a time; or any other.
const uint NO_MASK = 0, COMMON_MASK = 1;
layout(constant_id = 6) const uint MASK = NO_MASK;
// Flags, as below.
layout(constant_id = 7) const uint FEATURES = 0;
layout(constant_id = 8) const uint HANDED_OVER = 0;
const bool SOFTCAP = (FEATURES & 1) != 0, SINKS = (FEATURES & 2) != 0, LISTED = (FEATURES & 4) != 0;
const bool PARTS_HANDED_OVER = (HANDED_OVER & 1) != 0, DST_HANDED_OVER = (HANDED_OVER & 2) != 0;

// Dense rows, by token or cell, head and batch, with `count` in each head.
struct Rows {
    Address at;
    uvec3 stride;
    uint count;
};

Address row_address(Rows rows, uvec3 index) { return advance(rows.at, index, rows.stride); }

// Keys or values that have yet to enter the cache: f32, by head and token; and the cell of each token.
struct Arrivals {
    Address at;
    Address cells;
};

ARGUMENTS(
    Rows queries;
    Rows keys;
    Rows values;
    Arrivals new_keys;
    Arrivals new_values;
    Tensor mask;
    Address sinks;
    // For each batch, the place of each cell.
    Address lists;
    // From live_cells.comp.
    Address live_cells;
    // With several parts, for each row and part: its weighted values, then its largest score and sum of weights.
    Address partial_sums;
    Address dst;
    // Among how many workgroups the cells are divided.
    Divisor parts;
    Divisor row_tiles;
    // How many batches share one of keys and values.
    Divisor shared_batches;
    uint dst_rows;
    // All that the cache has, in view or not.
    uint cache_cells;
    float scale;
    float softcap;
    Alibi alibi;
)

#include "lib/handover.glsl"

const float LOG2_E = 1.44269504;
// Stands for minus infinity where two of them would be subtracted.
const float NO_SCORE = -1e30;
const uint PARTIAL_BYTES = 4 * VALUE_SIZE + 16;

uint row_count() { return args.queries.count * SHARED_HEADS; }

uint cell_count() { return LISTED ? args.mask.shape.x : args.keys.count; }

// A workgroup's share of the work.
struct Job {
    uint part;
    uint slice;
    uint first_row;
    // The head and batch of the keys and values.
    uvec2 matrix;
    uint batch;
};

Job nth_job(uint n, uint slices, uint tile_rows) {
    uint slice = n % slices;
    n /= slices;
    // Later tokens see more cells, so they start first.
    uint first_row = (args.row_tiles.value - 1 - peel(n, args.row_tiles)) * tile_rows, head = n % CACHE_HEADS;
    n /= CACHE_HEADS;
    uint part = peel(n, args.parts);
    return Job(part, slice, first_row, uvec2(head, quotient(n, args.shared_batches)), n);
}

// Token, head and batch. Rows past the end repeat the last.
uvec3 query_index(Job job, uint row) {
    row = min(job.first_row + row, row_count() - 1);
    return uvec3(row / SHARED_HEADS, job.matrix.x * SHARED_HEADS + row % SHARED_HEADS, job.batch);
}

// It lies outside the cache for a list's padding, and may for cells past the last. Both are masked.
uint place_of(Job job, uint cell) {
    if (!LISTED) return cell;
    return U32(advance(args.lists, job.batch * cell_count() + min(cell, cell_count() - 1), 4)).v;
}

// Places outside the cache stand for its last.
Address cell_address(Rows cache, Address head, uint place) {
    return advance(head, min(place, args.keys.count - 1), cache.stride.x);
}

// A common mask has one batch, whose stride is then zero, or one for each of the queries'.
Address mask_row(uvec3 query) {
    if (MASK == NO_MASK) return 0ul;
    uvec2 matrix = MASK == COMMON_MASK ? uvec2(0, query.z) : query.yz % args.mask.shape.zw;
    return row_address(args.mask, uvec3(query.x, matrix));
}

float mask_at(Address row, uint cell, uint end_cell) {
    if (cell >= end_cell) return -INFINITY;
    return MASK == NO_MASK ? 0 : float(F16(advance(row, cell, 2)).v);
}

struct Cells {
    // The job's part of those that any of its rows sees.
    uint first, end;
    // Those that all of its rows see with a mask of zero.
    uint first_plain, end_plain;
};

// `first` is a multiple of `step`, and so is `end`, but for the last part's.
Cells cells_of(Job job, uint tile_rows, uint step) {
    Cells cells = Cells(0, cell_count(), 0, MASK == NO_MASK ? cell_count() : 0);
    if (MASK == COMMON_MASK) {
        uint own_token = query_index(job, 0).x + gl_SubgroupInvocationID;
        uint last_token = query_index(job, tile_rows - 1).x;
        uint before = args.mask.shape.w > 1 ? job.batch * args.queries.count : 0;
        uvec2 lowest = uvec2(-1), highest = uvec2(0);
        [[dont_unroll]] for (uint token = own_token; token <= last_token; token += SUBGROUP_SIZE) {
            uvec4 live = U32x4(advance(args.live_cells, before + token, 16)).v;
            lowest = min(lowest, live.xz);
            highest = max(highest, live.yx);
        }
        lowest = subgroupMin(lowest);
        highest = subgroupMax(highest);
        cells = Cells(min(lowest.x, highest.x), highest.x, highest.y, lowest.y);
    }
    uint first_step = cells.first / step;
    uint steps = quotient(ceil_div(cells.end, step) - first_step + args.parts.value - 1, args.parts);
    cells.first = (first_step + job.part * steps) * step;
    cells.end = min(cells.first + steps * step, cells.end);
    return cells;
}

// The factor that kernels apply to the queries, and what then makes a score of a product.
float query_scale() { return args.scale * (SOFTCAP ? 1 / args.softcap : LOG2_E); }

float score_of(float product) { return SOFTCAP ? LOG2_E * args.softcap * safe_tanh(product) : product; }

uint dst_row(uvec3 query) { return query.y + SHARED_HEADS * CACHE_HEADS * (query.x + args.queries.count * query.z); }

// Stores four of a row's final values from `first`, given the largest score and the sum of the weights.
void store_final(uint row, uint first, vec4 values, float largest, float total) {
    if (SINKS) total += exp2(LOG2_E * F32(advance(args.sinks, row % (SHARED_HEADS * CACHE_HEADS), 4)).v - largest);
    publish(DST_HANDED_OVER, advance(args.dst, row, 4 * VALUE_SIZE) + 4 * first, values * (total == 0 ? 0 : 1 / total));
}

// The same for the job's part of the cells.
void store_part(Job job, uint row, uint first, vec4 values, float largest, float total) {
    if (job.first_row + row >= row_count() || first >= VALUE_SIZE) return;
    uint number = dst_row(query_index(job, row));
    if (args.parts.value == 1) {
        store_final(number, first, values, largest, total);
        return;
    }
    Address partial = advance(args.partial_sums, number * args.parts.value + job.part, PARTIAL_BYTES);
    publish(PARTS_HANDED_OVER, partial + 4 * first, values);
    if (first == 0) publish(PARTS_HANDED_OVER, partial + 4 * VALUE_SIZE, vec4(largest, total, 0, 0));
}
