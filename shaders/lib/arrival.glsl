// Lets the last of several workgroups combine what they all wrote. None ever waits for another.
layout(buffer_reference, scalar, buffer_reference_align = 16) coherent buffer SharedF32x4 { vec4 v; };
layout(buffer_reference, scalar, buffer_reference_align = 4) coherent buffer Counter { uint v; };

shared bool arrived_last;

// True in one of the `expected` workgroups, which then sees what the others stored through SharedF32x4.
// The counter is left at zero for its next user.
bool is_last_to_arrive(Address counter, uint expected) {
    // One invocation's fence covers its whole workgroup, and costs far less than a fence in each.
    const int STORAGE = gl_StorageSemanticsBuffer | gl_StorageSemanticsShared, ORDER = gl_SemanticsAcquireRelease;
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, STORAGE, ORDER);
    if (THREAD == 0) {
        uint before = atomicAdd(Counter(counter).v, 1, gl_ScopeDevice, gl_StorageSemanticsBuffer, ORDER);
        arrived_last = before == expected - 1;
        if (before == expected - 1) Counter(counter).v = 0;
    }
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, STORAGE, ORDER);
    return arrived_last;
}
