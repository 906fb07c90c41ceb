// What the attention kernels share. A *row* is one head of one token, numbered so that the heads which share keys and
// values follow one another; a *cell* is a key with its value. Scores are kept as powers of two.
#include "lib/activation.glsl"
#include "lib/alibi.glsl"

layout(constant_id = 2) const uint KEY_SIZE = 128;
layout(constant_id = 3) const uint VALUE_SIZE = 128;

ARGUMENTS(
    Tensor queries;
    Tensor keys;
    Tensor values;
    Tensor mask;
    Address sinks;
    // From live_cells.comp.
    Address live_cells;
    // With several parts, for each row and part: its weighted values, then its largest score and sum of weights.
    Address partial_sums;
    Address dst;
    // Among how many workgroups the cells are divided.
    uint parts;
    float scale;
    float softcap;
    Alibi alibi;
)

const float LOG2_E = 1.44269504;
// Stands for minus infinity where two of them would be subtracted.
const float NO_SCORE = -1e30;
const uint PARTIAL_BYTES = 4 * VALUE_SIZE + 16;

uint shared_heads() { return args.queries.shape.z / args.keys.shape.z; }

uint row_count() { return args.queries.shape.y * shared_heads(); }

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
    uint tiles = ceil_div(row_count(), tile_rows);
    uvec4 place = unflatten(n, uvec4(slices, tiles, args.parts, 0));
    uint head = place.w % args.keys.shape.z, batch = place.w / args.keys.shape.z;
    // Later tokens see more cells, so they start first.
    uint first_row = (tiles - 1 - place.y) * tile_rows;
    return Job(place.z, place.x, first_row, uvec2(head, batch / (args.queries.shape.w / args.keys.shape.w)), batch);
}

// Token, head and batch. Rows past the end repeat the last.
uvec3 query_index(Job job, uint row) {
    row = min(job.first_row + row, row_count() - 1);
    return uvec3(row / shared_heads(), job.matrix.x * shared_heads() + row % shared_heads(), job.batch);
}

Address mask_row(uvec3 query) { return row_address(args.mask, uvec3(query.x, query.yz % max(args.mask.shape.zw, 1))); }

float mask_at(Address row, uint cell, uint end_cell) {
    if (cell >= end_cell) return -INFINITY;
    return args.mask.at == 0 ? 0 : float(F16(advance(row, cell, 2)).v);
}

struct Cells {
    // The job's part of those that any of its rows sees.
    uint first, end;
    // Those that all of its rows see with a mask of zero.
    uint first_plain, end_plain;
};

// `first` is a multiple of `step`, and so is `end`, but for the last part's.
Cells cells_of(Job job, uint tile_rows, uint step) {
    Cells cells = Cells(0, args.keys.shape.y, 0, args.mask.at == 0 ? args.keys.shape.y : 0);
    if (args.live_cells != 0) {
        uint last_token = query_index(job, tile_rows - 1).x;
        uvec2 lowest = uvec2(-1), highest = uvec2(0);
        for (uint token = query_index(job, 0).x + gl_SubgroupInvocationID; token <= last_token; token += SUBGROUP_SIZE) {
            uvec4 live = U32x4(advance(args.live_cells, job.batch % args.mask.shape.w * args.queries.shape.y + token, 16)).v;
            lowest = min(lowest, live.xz);
            highest = max(highest, live.yx);
        }
        lowest = subgroupMin(lowest);
        highest = subgroupMax(highest);
        cells = Cells(min(lowest.x, highest.x), highest.x, highest.y, lowest.y);
    }
    uint first_step = cells.first / step, steps = ceil_div(ceil_div(cells.end, step) - first_step, args.parts);
    cells.first = (first_step + job.part * steps) * step;
    cells.end = min(cells.first + steps * step, cells.end);
    return cells;
}

float score_of(float product) {
    float scaled = product * args.scale;
    return LOG2_E * (args.softcap == 0 ? scaled : args.softcap * safe_tanh(scaled / args.softcap));
}

uint dst_row(uvec3 query) { return query.y + args.queries.shape.z * (query.x + args.queries.shape.y * query.z); }

// Stores four of a row's final values from `first`, given the largest score and the sum of the weights.
void store_final(uint row, uint first, vec4 values, float largest, float total) {
    if (args.sinks != 0) total += exp2(LOG2_E * F32(advance(args.sinks, row % args.queries.shape.z, 4)).v - largest);
    F32x4(advance(args.dst, row, 4 * VALUE_SIZE) + 4 * first).v = total == 0 ? vec4(0) : values / total;
}

// The same for the job's part of the cells.
void store_part(Job job, uint row, uint first, vec4 values, float largest, float total) {
    if (job.first_row + row >= row_count() || first >= VALUE_SIZE) return;
    uint number = dst_row(query_index(job, row));
    if (args.parts == 1) {
        store_final(number, first, values, largest, total);
        return;
    }
    Address partial = advance(args.partial_sums, number * args.parts + job.part, PARTIAL_BYTES);
    F32x4(partial + 4 * first).v = values;
    if (first == 0) F32x2(partial + 4 * VALUE_SIZE).v = vec2(largest, total);
}
