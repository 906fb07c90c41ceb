// The linear recurrences. Each head has a matrix of state whose rows evolve apart: a token decays the row, adds a
// multiple of its key to it, and reads it with its query. LANES invocations keep ROWS rows in registers for the whole
// sequence, and tokens pass through shared memory a chunk at a time, loaded one chunk ahead.
#include "lib/kernel.glsl"
#include "lib/activation.glsl"
#include "lib/reduce.glsl"

// As `ops::sequence::recurrence::Rule`.
const uint MAMBA = 0, DELTA = 1, RWKV6 = 2, RWKV7 = 3, GATED_LINEAR = 4;

layout(constant_id = 2) const uint RULE = DELTA;
layout(constant_id = 3) const uint COLUMNS = 128;
// How many of the streams, from the first, have a value for each column. The rest have one for each head.
layout(constant_id = 4) const uint VECTORS = 2;
layout(constant_id = 5) const uint LANES = 8;
layout(constant_id = 6) const uint ROWS = 2;
layout(constant_id = 7) const uint CHUNK = 8;
// How many of `constants` each head has.
layout(constant_id = 8) const uint CONSTANTS = 0;
layout(constant_id = 9) const bool STATE_IN_QUADS = true;

// DELTA's third is how strongly it writes. RWKV7's last two read the old state and write back what they read.
const uint KEY = 0, QUERY = 1, GATE = 2, THIRD = 3, FOURTH = 4;

// Dense vectors by head, token and sequence. Heads repeat.
struct Stream {
    Address at;
    uvec3 stride;
    uint heads;
};

ARGUMENTS(
    Stream streams[5];
    Stream values;
    Address constants;
    Address first_states;
    Address state_numbers;
    Address outputs;
    Address last_states;
    uint stored_states;
    uint rows;
    uint heads;
    uint tokens;
    uint sequences;
    uint snapshots;
    // Mamba's heads that share keys run as one, in which each has this many rows.
    uint rows_per_gate;
    float scale;
    // The tokens that this dispatch takes. It leaves its state in the first snapshot, where the next finds it.
    uint first_token;
    uint end_token;
)

const uint QUADS = (COLUMNS + 4 * LANES - 1) / (4 * LANES), WIDTH = 4 * LANES * QUADS;
const uint GROUP_ROWS = THREADS / LANES * ROWS;
const uint VECTOR_LOADS = (CHUNK * WIDTH + THREADS - 1) / THREADS;
const uint ROW_LOADS = (CHUNK * GROUP_ROWS + THREADS - 1) / THREADS;

shared vec4 vectors[VECTORS * CHUNK * WIDTH / 4];
// Each row's value, gate and strength.
shared vec4 row_inputs[CHUNK * GROUP_ROWS];
// Each invocation's terms of the outputs. They are added after the chunk, where no token waits for it.
shared float output_terms[CHUNK * GROUP_ROWS * LANES];

uint head, sequence, first_row;
vec4 state[ROWS * QUADS], constants[ROWS * QUADS];
float next_vectors[VECTORS * VECTOR_LOADS];
vec3 next_rows[ROW_LOADS];

uint row_in_group(uint r) { return r * (THREADS / LANES) + THREAD / LANES; }

uint own_row(uint r) { return first_row + row_in_group(r); }

uint own_column(uint quad) { return 4 * (quad * LANES + THREAD % LANES); }

float load_stream(Stream stream, uint token, uint index) {
    if (token >= args.tokens) return 0;
    return F32(advance(stream.at, uvec3(head % stream.heads, token, sequence), stream.stride) + 4 * index).v;
}

void fetch_chunk(uint first_token) {
    [[unroll]] for (uint i = 0; i < VECTOR_LOADS; i++) {
        uint slot = i * THREADS + THREAD, column = min(slot % WIDTH, COLUMNS - 1);
        [[unroll]] for (uint v = 0; v < VECTORS; v++) {
            next_vectors[v * VECTOR_LOADS + i] = load_stream(args.streams[v], first_token + slot / WIDTH, column);
        }
    }
    [[unroll]] for (uint i = 0; i < ROW_LOADS; i++) {
        uint slot = i * THREADS + THREAD, token = first_token + slot / GROUP_ROWS;
        uint row = min(first_row + slot % GROUP_ROWS, args.rows - 1);
        next_rows[i] = vec3(load_stream(args.values, token, row), 0, 0);
        if (VECTORS <= GATE) next_rows[i].y = load_stream(args.streams[GATE], token, row / args.rows_per_gate);
        if (RULE == DELTA) next_rows[i].z = load_stream(args.streams[THIRD], token, 0);
    }
}

void stage_chunk() {
    [[unroll]] for (uint i = 0; i < VECTOR_LOADS; i++) {
        uint slot = i * THREADS + THREAD;
        [[unroll]] for (uint v = 0; v < VECTORS; v++) {
            float value = next_vectors[v * VECTOR_LOADS + i];
            if (RULE == DELTA && v == GATE) value = exp(value);
            if (slot % WIDTH >= COLUMNS) value = 0;
            if (slot < CHUNK * WIDTH) vectors[(v * CHUNK * WIDTH + slot) / 4][slot % 4] = value;
        }
    }
    [[unroll]] for (uint i = 0; i < ROW_LOADS; i++) {
        vec3 inputs = next_rows[i];
        inputs.y = activate(RULE == MAMBA ? SOFTPLUS : EXP, inputs.y);
        if (i * THREADS + THREAD < CHUNK * GROUP_ROWS) row_inputs[i * THREADS + THREAD] = vec4(inputs, 0);
    }
}

vec4 staged(uint vector, uint token, uint quad) {
    return vectors[(min(vector, VECTORS - 1) * CHUNK + token) * (WIDTH / 4) + quad * LANES + THREAD % LANES];
}

// RWKV6 and gated linear attention store their states column by column.
Address state_address(Address states, uint number, uint row, uint column) {
    uint offset = RULE == RWKV6 || RULE == GATED_LINEAR ? column * args.rows + row : row * COLUMNS + column;
    return advance(states, number * args.heads + head, 4 * args.rows * COLUMNS) + 4 * offset;
}

void load_state() {
    bool numbered = RULE == MAMBA && args.first_token == 0;
    uint number = numbered ? min(U32(args.state_numbers + 4 * sequence).v, args.stored_states - 1) : sequence;
    [[unroll]] for (uint i = 0; i < ROWS * QUADS; i++) {
        uint row = min(own_row(i / QUADS), args.rows - 1), column = own_column(i % QUADS);
        uint first_constant = (head * args.rows + row) / args.rows_per_gate * CONSTANTS;
        state[i] = vec4(0);
        if (STATE_IN_QUADS && column < COLUMNS) {
            state[i] = F32x4(state_address(args.first_states, number, row, column)).v;
        }
        [[unroll]] for (uint c = 0; c < 4; c++) {
            if (!STATE_IN_QUADS && column + c < COLUMNS) {
                state[i][c] = F32(state_address(args.first_states, number, row, column + c)).v;
            }
            uint constant = first_constant + (CONSTANTS > 1 ? min(column + c, COLUMNS - 1) : 0);
            if (CONSTANTS > 0) constants[i][c] = F32(advance(args.constants, constant, 4)).v;
        }
    }
}

void store_state(uint snapshot) {
    uint number = snapshot * args.sequences + sequence;
    [[unroll]] for (uint i = 0; i < ROWS * QUADS; i++) {
        uint row = own_row(i / QUADS), column = own_column(i % QUADS);
        if (row >= args.rows || column >= COLUMNS) continue;
        if (STATE_IN_QUADS) F32x4(state_address(args.last_states, number, row, column)).v = state[i];
        [[unroll]] for (uint c = 0; c < 4; c++) {
            if (!STATE_IN_QUADS && column + c < COLUMNS) {
                F32(state_address(args.last_states, number, row, column + c)).v = state[i][c];
            }
        }
    }
}

float sum_of(vec4 terms) { return terms.x + terms.y + (terms.z + terms.w); }

// What row `r` answers to one of the token's vectors.
float read_row(uint r, uint vector, uint token) {
    vec4 terms = vec4(0);
    [[unroll]] for (uint quad = 0; quad < QUADS; quad++) terms += state[r * QUADS + quad] * staged(vector, token, quad);
    return cluster_sum(sum_of(terms), LANES);
}

// Takes row `r` past a token of the chunk, and returns the invocation's term of its output.
float step_row(uint r, uint token) {
    vec3 inputs = row_inputs[token * GROUP_ROWS + row_in_group(r)].xyz;
    float written = RULE == MAMBA ? inputs.x * inputs.y : inputs.x;
    float removed = RULE == RWKV7 ? read_row(r, THIRD, token) : 0;
    float mamba_decay = RULE == MAMBA ? exp(inputs.y * constants[r * QUADS].x) : 0;
    if (RULE == DELTA) {
        [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
            state[r * QUADS + quad] *= VECTORS > GATE ? staged(GATE, token, quad) : vec4(inputs.y);
        }
        written = (inputs.x - read_row(r, KEY, token)) * inputs.z;
    }
    vec4 terms = vec4(0);
    [[unroll]] for (uint quad = 0; quad < QUADS; quad++) {
        uint i = r * QUADS + quad;
        vec4 key = staged(KEY, token, quad), old = state[i];
        if (RULE == MAMBA) state[i] *= CONSTANTS > 1 ? exp(inputs.y * constants[i]) : vec4(mamba_decay);
        else if (RULE != DELTA) state[i] *= staged(GATE, token, quad);
        if (RULE == RWKV7) state[i] += removed * staged(FOURTH, token, quad);
        state[i] += written * key;
        terms += (RULE == RWKV6 ? old + written * key * constants[i] : state[i]) * staged(QUERY, token, quad);
    }
    return sum_of(terms);
}

void store_outputs(uint first_token) {
    [[unroll]] for (uint i = 0; i < ROW_LOADS; i++) {
        uint slot = i * THREADS + THREAD, token = first_token + slot / GROUP_ROWS, row = first_row + slot % GROUP_ROWS;
        if (slot >= CHUNK * GROUP_ROWS || token >= args.tokens || row >= args.rows) continue;
        float sum = 0;
        [[unroll]] for (uint lane = 0; lane < LANES; lane++) sum += output_terms[slot * LANES + lane];
        uint element = ((sequence * args.tokens + token) * args.heads + head) * args.rows + row;
        F32(args.outputs + 4 * element).v = sum * args.scale;
    }
}

void main() {
    uvec3 job = unflatten(GROUP, uvec3(ceil_div(args.rows, GROUP_ROWS), args.heads, args.sequences));
    first_row = job.x * GROUP_ROWS;
    head = job.y;
    sequence = job.z;
    fetch_chunk(args.first_token);
    load_state();
    for (uint first = args.first_token; first < args.end_token; first += CHUNK) {
        stage_chunk();
        barrier();
        if (first + CHUNK < args.tokens) fetch_chunk(first + CHUNK);
        for (uint token = 0; token < min(CHUNK, args.tokens - first); token++) {
            float results[ROWS];
            [[unroll]] for (uint r = 0; r < ROWS; r++) results[r] = step_row(r, token);
            [[unroll]] for (uint r = 0; r < ROWS; r++) output_terms[(token * ROWS + r) * THREADS + THREAD] = results[r];
            uint tokens_left = args.tokens - 1 - first - token;
            if (tokens_left < args.snapshots) store_state(tokens_left);
        }
        barrier();
        store_outputs(first);
    }
    if (args.end_token < args.tokens) store_state(0);
}
