// No norm; an RMS norm; or one with weights. It costs next to nothing: its weights apply on the way in, and its
// divisor on the way out.
const uint NO_NORM = 0, WEIGHTED_NORM = 2;
