// ALiBi: the factor by which each attention head weighs the mask. `ops::alibi::arguments` passes this.
struct Alibi {
    uint first_heads;
    float exponent_step;
};

// Heads up to the last power of two form a geometric series, and the rest fall between its members. All have slope 1
// without ALiBi.
float alibi_slope(Alibi alibi, uint head) {
    float steps = head < alibi.first_heads ? head + 1.0 : head - alibi.first_heads + 0.5;
    return exp2(alibi.exponent_step * steps);
}
