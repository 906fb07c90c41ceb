// Activations as int8. A *stretch* holds the 128 values that two units of weights multiply, in the column's order:
// eight pieces of codes, then a piece for each 32 values with their scale, that times -SUM_BIAS, their sum, and the sum
// of their first 16.
const uint STRETCH_VALUES = 128, STRETCH_PIECES = 12;

// An integer below 2^22 that is added to this number's bits is added to its value, which spares a conversion.
const float SUM_BIAS = 12582912;
