// Element-wise functions, numbered as `graph::Unary`.
const uint RELU = 0, GELU = 1, SILU = 2, TANH = 3, SIGMOID = 4;

float sigmoid(float x) { return 1 / (1 + exp(-x)); }

// Some drivers' own tanh gives NaN where exp overflows.
float safe_tanh(float x) { return tanh(clamp(x, -20.0, 20.0)); }

float activate(uint function, float x) {
    switch (function) {
    case RELU: return max(x, 0);
    case GELU: return x * sigmoid(1.5957691216 * x * (1 + 0.044715 * x * x));
    case SILU: return x * sigmoid(x);
    case TANH: return safe_tanh(x);
    default: return sigmoid(x);
    }
}
