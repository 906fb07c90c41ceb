// Writes the records of delta_chunks.glsl, one to a workgroup of one warp.
#pragma variants EMULATED
#include "lib/kernel.glsl"
#include "sequence/delta_chunks.glsl"

ARGUMENTS(
    Tensor keys;
    Tensor queries;
    Tensor gates;
    Tensor strengths;
    Address records;
    uint heads;
    uint chunks;
)

// The products of each token's key, and then of its query, with every key. They become T and A.
shared float triangles[2][CHUNK][CHUNK + 1];
shared float decays[CHUNK], strengths[CHUNK], before[CHUNK], after[CHUNK];

// Head, first token and sequence.
uvec3 job;

Split load_slice(Tensor stream, uint token, uint slice) {
    Address at = token_vector(stream, job.x, job.y + token, job.z) + 4 * (slice * SLICE_VALUES + 8 * SEAT);
    return split(F32x4(at).v, F32x4(at + 16).v);
}

Sums products[4];

void multiply_slice(uint slice) {
    Split rows[4] = {load_slice(args.keys, QUAD, slice), load_slice(args.keys, QUAD + 8, slice),
                     load_slice(args.queries, QUAD, slice), load_slice(args.queries, QUAD + 8, slice)};
    UNROLLED for (uint i = 0; i < 4; i++) {
        products[i] = multiply_slices(rows[i & 2], rows[i | 1], rows[i % 2], products[i]);
    }
}

void multiply_with_keys() {
    [[unroll]] for (uint i = 0; i < 4; i++) products[i] = Sums(0);
    EACH_SLICE(multiply_slice)
    [[unroll]] for (uint i = 0; i < 4; i++) [[unroll]] for (uint j = 0; j < 4; j++) {
        triangles[i / 2][QUAD + 8 * (j / 2)][8 * (i % 2) + 2 * SEAT + j % 2] = products[i][j];
    }
}

// What a token's value makes it and the later ones write. Decay can be left out, and applied afterwards.
float written[CHUNK];

void solve_row(uint token) {
    float rest = token == THREAD % CHUNK ? 1 : 0;
    [[unroll]] for (uint earlier = 0; earlier < CHUNK; earlier++) {
        if (earlier < token) rest -= triangles[0][token][earlier] * written[earlier];
    }
    written[token] = strengths[token] * rest;
}

void solve_column(uint column) {
    SPELL_OUT(solve_row, CHUNK)
    barrier();
    if (THREAD >= CHUNK) return;
    float until = 1, since = 0;
    [[unroll]] for (uint token = 0; token < CHUNK; token++) {
        until *= token <= column ? decays[token] : 1;
        since = token == column ? 1 : since * decays[token];
        triangles[0][token][column] = since * written[token];
        triangles[1][token][column] *= since;
    }
    before[column] = until;
    after[column] = since;
}

#define OF_SEAT(array) vec4(array[SEAT_TOKENS.x], array[SEAT_TOKENS.y], array[SEAT_TOKENS.z], array[SEAT_TOKENS.w])

void main() {
    job = unflatten(GROUP, uvec3(args.heads, args.chunks, 0)) * uvec3(1, CHUNK, 1);
    uint token = THREAD % CHUNK;
    float gate = F32(token_vector(args.gates, job.x, job.y + token, job.z)).v;
    float strength = F32(token_vector(args.strengths, job.x, job.y + token, job.z)).v;
    multiply_with_keys();
    if (THREAD < CHUNK) {
        decays[token] = exp(gate);
        strengths[token] = strength;
    }
    barrier();
    solve_column(token);
    barrier();

    Address record = advance(args.records, GROUP, RECORD_BYTES);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        U32x4(record + 16 * (i * WARP_SIZE + LANE)).v = split(OF_SEAT(triangles[i / 2][8 * (i % 2) + QUAD]));
    }
    vec4 factors = QUAD == 0 ? OF_SEAT(before) : QUAD == 1 ? OF_SEAT(after) : vec4(before[CHUNK - 1]);
    if (QUAD < 3) F32x4(record + DECAYS_AT + 16 * LANE).v = factors;
}
