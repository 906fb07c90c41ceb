// Every element-wise op and copy: `dst = f(a, b)`. Each invocation has one quad, or else four separate elements.
#pragma variants PICKING
#include "lib/kernel.glsl"
#include "lib/activation.glsl"

#define OPERANDS 3
#define OWN_ARGUMENTS uint by_quads; vec4 parameters;
#include "map/walk.glsl"
#include "lib/handover.glsl"

// As `ops::map::Formula`.
const uint COPY = 0, ADD = 1, SUBTRACT = 2, MULTIPLY = 3, DIVIDE = 4, ACTIVATE = 5, GATE = 6, LIMITED_GATE = 7;
const uint SCALE = 8, CLAMP = 9, FILL = 10, LEAKY_RELU = 11, XIELU = 12, SILU_BACK = 13, SIGMOID_BACK = 14;

layout(constant_id = 4) const uint FORMULA = COPY;
layout(constant_id = 5) const uint FUNCTION = RELU;
layout(constant_id = 6) const uint DST_TYPE = TYPE_F32;
layout(constant_id = 7) const uint A_TYPE = TYPE_F32;
layout(constant_id = 8) const uint B_TYPE = TYPE_F32;
layout(constant_id = 9) const bool DST_HANDED_OVER = false;
layout(constant_id = 10) const bool A_HANDED_OVER = false;
layout(constant_id = 11) const bool B_HANDED_OVER = false;
layout(constant_id = 12) const uint INPUTS = 2;
// Whether each operand is one dense line of quads. The code for other walks would add a tenth to a small op's time.
layout(constant_id = 13) const bool ONE_LINE = false;

float evaluate(float a, float b) {
    vec4 p = args.parameters;
    switch (FORMULA) {
    case ADD: return a + b;
    case SUBTRACT: return a - b;
    case MULTIPLY: return a * b;
    case DIVIDE: return a / b;
    case ACTIVATE: return activate(FUNCTION, a);
    case GATE: return activate(FUNCTION, a) * b;
    case LIMITED_GATE: return limited_glu(a, b, p.x, p.y, p.z);
    case SCALE: return a * p.x + p.y;
    case CLAMP: return max(min(a, p.y), p.x);
    case FILL: return p.x;
    case LEAKY_RELU: return a > 0 ? a : a * p.x;
    case XIELU: return (a > 0 ? p.y * a * a : p.x * (expm1(min(a, p.w)) - a)) + p.z * a;
    case SILU_BACK: return a * sigmoid(b) * (1 + b * (1 - sigmoid(b)));
    case SIGMOID_BACK: return a * sigmoid(b) * (1 - sigmoid(b));
    default: return a;
    }
}

// ADD_ID adds nothing where the number picks no row.
float picked_b(Item item, float b) { return PICKED == 2 && !item.has_row ? 0 : b; }

float input_element(bool handed, uint type, Address at) {
    return handed ? await_float(true, at) : load_element(type, at);
}

vec4 input_quad(uint operand, bool handed, uint type, Address at) {
    if (operand > INPUTS) return vec4(0);
    if (!ONE_LINE && args.axes[0].stride[operand] == 0) return vec4(input_element(handed, type, at));
    return handed ? await_again(true, at, glimpse(true, at)) : load_quad(type, at);
}

Item locate_in_line(uint quad) {
    Item item = set_out(quad);
    uvec3 types = uvec3(DST_TYPE, A_TYPE, B_TYPE);
    [[unroll]] for (uint i = 0; i < OPERANDS; i++) item.at[i] = advance(item.at[i], quad, 4 * element_bytes(types[i]));
    return in_picked_row(item);
}

void map_quad() {
    Item item = ONE_LINE ? locate_in_line(GLOBAL_THREAD) : locate(GLOBAL_THREAD);
    vec4 a = input_quad(1, A_HANDED_OVER, A_TYPE, item.at[1]);
    vec4 b = input_quad(2, B_HANDED_OVER, B_TYPE, item.at[2]);
    [[unroll]] for (uint i = 0; i < 4; i++) a[i] = evaluate(a[i], picked_b(item, b[i]));
    if (!item.wanted) return;
    if (DST_HANDED_OVER) publish(true, item.at[0], a);
    else store_quad(DST_TYPE, item.at[0], a);
}

void map_elements() {
    Item items[4];
    vec4 a = vec4(0), b = vec4(0);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        items[i] = locate((4 * GROUP + i) * THREADS + THREAD);
        if (INPUTS > 0) a[i] = input_element(A_HANDED_OVER, A_TYPE, items[i].at[1]);
        if (INPUTS > 1) b[i] = input_element(B_HANDED_OVER, B_TYPE, items[i].at[2]);
    }
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (!items[i].wanted) continue;
        float value = evaluate(a[i], picked_b(items[i], b[i]));
        if (DST_HANDED_OVER) publish(true, items[i].at[0], value);
        else store_element(DST_TYPE, items[i].at[0], value);
    }
}

void main() {
    if (ONE_LINE || args.by_quads != 0) map_quad();
    else map_elements();
}
