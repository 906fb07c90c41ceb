// Loads floats of a row or a column a step before they are used. `type` and `aligned` are constants.

// Four values of `type` as they lie in memory. Those past the end repeat others, and `widen` then drops them.
uvec4 load_raw(uint type, bool aligned, Address line, uint first) {
    uint length = args.weights.shape.x, bytes = float_bytes(type);
    if (aligned) {
        Address at = advance(line, RAGGED ? within_row(first) : first, bytes);
        return bytes == 4 ? U32x4(at).v : U32x2(at).v.xyxy;
    }
    uvec4 raw;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        Address at = advance(line, min(first + i, length - 1), bytes);
        raw[i] = bytes == 4 ? U32(at).v : uint(U16(at).v);
    }
    return raw;
}

// Apart from the load, so that nothing waits for it until the next step.
vec4 widen(uint type, bool aligned, uvec4 raw, uint first) {
    vec4 values = type == TYPE_F32 ? uintBitsToFloat(raw) : widen_four(type, aligned ? raw.xy : raw.xz | raw.yw << 16);
    return RAGGED ? mix(vec4(0), values, lessThan(first + uvec4(0, 1, 2, 3), uvec4(args.weights.shape.x))) : values;
}
