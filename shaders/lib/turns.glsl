// A workgroup copies lines to shared memory in *turns*. In each, `abreast` neighbouring invocations serve one line:
// a constant that divides THREADS.
#define TURNS(lines, abreast) (((lines) * (abreast) + THREADS - 1) / THREADS)

uint line_in_turn(uint turn, uint abreast) { return turn * (THREADS / abreast) + THREAD / abreast; }

// The last turn may have invocations to spare.
bool is_among(uint line, uint lines, uint abreast) { return lines * abreast % THREADS == 0 || line < lines; }
