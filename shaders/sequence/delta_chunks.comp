// Takes the state through the chunks, as delta_chunks.glsl describes. A warp keeps 16 of its rows as sums, and brings
// one slice of the keys and queries into shared memory for all, a chunk ahead.
#pragma variants EMULATED
#include "lib/kernel.glsl"
#include "sequence/delta_chunks.glsl"

ARGUMENTS(
    Tensor keys;
    Tensor queries;
    Tensor values;
    Address records;
    Address first_states;
    Address outputs;
    Address last_states;
    uint chunks;
    float scale;
)

// For each slice: the first and last eight tokens' keys, then their queries, each in two parts.
shared uvec4 by_token[SLICES][4][2][WARP_SIZE];
// The keys again, as right matrices whose rows are tokens.
shared uvec4 by_column[SLICES][4][WARP_SIZE];

uint head, sequence, first_row;
// Column n of a slice's sum c is the slice's element 4n + c, so that a seat holds eight neighbours.
Sums state[SLICES][4];

struct Own {
    // The seat's tokens, in each of the quad's two rows.
    vec4 values[2];
    uvec4 triangles[4];
    vec4 before, after;
    float whole;
};

vec4 next_by_token[4][2], next_by_column[4];
Own own, next;

Address key_start, query_start, value_start;

void fetch_chunk(uint chunk) {
    chunk = min(chunk, args.chunks - 1);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint token = CHUNK * chunk + QUAD + 8 * (i % 2);
        Address at = advance(key_start, token, args.keys.stride.z);
        if (i >= 2) at = advance(query_start, token, args.queries.stride.z);
        [[unroll]] for (uint j = 0; j < 2; j++) next_by_token[i][j] = F32x4(at + 32 * SEAT + 16 * j).v;
        token = CHUNK * chunk + SEAT_TOKENS[i];
        next_by_column[i] = F32x4(advance(key_start, token, args.keys.stride.z) + 16 * QUAD).v;
        at = advance(value_start, token, args.values.stride.z);
        [[unroll]] for (uint j = 0; j < 2; j++) next.values[j][i] = F32(at + 32 * j).v;
    }
    uint number = (sequence * args.chunks + chunk) * args.values.shape.y + head;
    Address record = advance(args.records, number, RECORD_BYTES), decays = record + DECAYS_AT + 16 * SEAT;
    [[unroll]] for (uint i = 0; i < 4; i++) next.triangles[i] = U32x4(record + 16 * (i * WARP_SIZE + LANE)).v;
    next.before = F32x4(decays).v;
    next.after = F32x4(decays + 64).v;
    next.whole = F32(decays + 128).v;
}

void stage_chunk() {
    mat4 columns = transpose(mat4(next_by_column[0], next_by_column[1], next_by_column[2], next_by_column[3]));
    [[unroll]] for (uint i = 0; i < 4; i++) {
        Split parts = split(next_by_token[i][0], next_by_token[i][1]);
        by_token[WARP][i][0][LANE] = parts.high;
        by_token[WARP][i][1][LANE] = parts.low;
        by_column[WARP][i][LANE] = split(columns[i]);
    }
}

// Four neighbours, from 8 * SEAT + 4 * (i % 2) in the slice, of the quad's row i / 2.
#define STATE_QUAD(slice, i) vec4(state[slice][0][i], state[slice][1][i], state[slice][2][i], state[slice][3][i])

Address state_address(Address states, uint slice, uint i) {
    uint row = (sequence * args.values.shape.y + head) * SIZE + first_row + QUAD + 8 * (i / 2);
    return advance(states, row, 4 * SIZE) + 4 * (slice * SLICE_VALUES + 8 * SEAT + 4 * (i % 2));
}

void load_state(uint slice) {
    [[unroll]] for (uint i = 0; i < 4; i++) {
        vec4 quad = F32x4(state_address(args.first_states, slice, i)).v;
        [[unroll]] for (uint c = 0; c < 4; c++) state[slice][c][i] = quad[c];
    }
}

void store_state(uint slice) {
    [[unroll]] for (uint i = 0; i < 4; i++) F32x4(state_address(args.last_states, slice, i)).v = STATE_QUAD(slice, i);
}

// The seat's tokens in the quad's row `which`, out of the sums for the first and the last eight.
vec4 row_of(Sums front, Sums back, uint which) {
    return vec4(front[2 * which], front[2 * which + 1], back[2 * which], back[2 * which + 1]);
}

Split left_of(vec4 rows[2]) { return split(vec4(rows[0].xy, rows[1].xy), vec4(rows[0].zw, rows[1].zw)); }

// The state's answers to the keys and to the queries.
Sums answers[4];

void read_slice(uint slice) {
    Split upper = split(STATE_QUAD(slice, 0), STATE_QUAD(slice, 1));
    Split lower = split(STATE_QUAD(slice, 2), STATE_QUAD(slice, 3));
    UNROLLED for (uint i = 0; i < 4; i++) {
        Split tokens = Split(by_token[slice][i][0][LANE], by_token[slice][i][1][LANE]);
        answers[i] = multiply_slices(upper, lower, tokens, answers[i]);
    }
}

// Times T' or A', whose two halves start at `first`.
void mix_tokens(uint first, inout vec4 rows[2]) {
    Split left = left_of(rows);
    Sums mixed[2];
    UNROLLED for (uint i = 0; i < 2; i++) mixed[i] = multiply_add(left, own.triangles[first + i], Sums(0));
    [[unroll]] for (uint j = 0; j < 2; j++) rows[j] = row_of(mixed[0], mixed[1], j);
}

// What the tokens write, as it stands at the chunk's end.
Split lasting;

void write_slice(uint slice) {
    UNROLLED for (uint c = 0; c < 4; c++) {
        state[slice][c] = multiply_add(lasting, by_column[slice][c][LANE], state[slice][c] * own.whole);
    }
}

void store_outputs(uint chunk, vec4 written[2]) {
    mix_tokens(2, written);
    uint heads = args.values.shape.y, first_token = sequence * args.values.shape.z + CHUNK * chunk;
    [[unroll]] for (uint j = 0; j < 2; j++) {
        vec4 outputs = args.scale * (own.before * row_of(answers[2], answers[3], j) + written[j]);
        [[unroll]] for (uint i = 0; i < 4; i++) {
            Address at = advance(args.outputs, (first_token + SEAT_TOKENS[i]) * heads + head, 4 * SIZE);
            F32(at + 4 * (first_row + QUAD) + 32 * j).v = outputs[i];
        }
    }
}

void main() {
    uvec3 job = unflatten(GROUP, uvec3(SIZE / (16 * WARPS), args.values.shape.y, 0));
    first_row = 16 * (job.x * WARPS + WARP);
    head = job.y;
    sequence = job.z;
    key_start = token_vector(args.keys, head, 0, sequence) + 4 * SLICE_VALUES * WARP;
    query_start = token_vector(args.queries, head, 0, sequence) + 4 * SLICE_VALUES * WARP;
    value_start = token_vector(args.values, head, 0, sequence) + 4 * (first_row + QUAD);
    fetch_chunk(0);
    EACH_SLICE(load_state)

    [[dont_unroll]] for (uint chunk = 0; chunk < args.chunks; chunk++) {
        barrier();
        stage_chunk();
        own = next;
        fetch_chunk(chunk + 1);
        barrier();
        [[unroll]] for (uint i = 0; i < 4; i++) answers[i] = Sums(0);
        EACH_SLICE(read_slice)
        vec4 written[2];
        [[unroll]] for (uint j = 0; j < 2; j++) {
            written[j] = own.values[j] - own.before * row_of(answers[0], answers[1], j);
        }
        mix_tokens(0, written);
        lasting = left_of(vec4[](written[0] * own.after, written[1] * own.after));
        EACH_SLICE(write_slice)
        store_outputs(chunk, written);
    }
    EACH_SLICE(store_state)
}
