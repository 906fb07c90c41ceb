// Tells a workgroup which of a step's STEP_CELLS any of its rows sees. A cell's entry is the last step that saw it.
shared uint last_seen[STEP_CELLS];

// Before a barrier, and before the first step.
void forget_seen_cells() {
    for (uint cell = THREAD; cell < STEP_CELLS; cell += THREADS) last_seen[cell] = -1;
}

// `cell` counts from the step's `first`, here and below.
void note_seen(uint first, uint cell, vec4 biases) {
    [[unroll]] for (uint i = 0; i < 4; i++) if (biases[i] != -INFINITY) last_seen[cell + i] = first;
}

// After a barrier.
Eight cleared_if_unseen(Eight value, bool masked, uint first, uint cell) {
    return masked && last_seen[cell] != first ? ZEROS : value;
}
