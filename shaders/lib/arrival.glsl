// Lets the last of several workgroups combine what they all wrote. None ever waits for another.
layout(buffer_reference, scalar, buffer_reference_align = 16) coherent buffer SharedF32x4 { vec4 v; };
layout(buffer_reference, scalar, buffer_reference_align = 4) coherent buffer Counter { uint v; };

shared bool arrived_last;

// True in one of the `expected` workgroups, which then sees what the others stored through SharedF32x4.
// The counter is left at zero for its next user.
bool is_last_to_arrive(Address counter, uint expected) {
    memoryBarrierBuffer();
    barrier();
    if (THREAD == 0) {
        arrived_last = atomicAdd(Counter(counter).v, 1) == expected - 1;
        if (arrived_last) Counter(counter).v = 0;
    }
    barrier();
    if (arrived_last) memoryBarrierBuffer();
    return arrived_last;
}
