//! Reads, writes, fills and copies behave as on one flat array, whichever way they take.

mod support;

use ggml_vk::engine::{Allocation, Engine, Placement};
use ggml_vk::error::Error;
use ggml_vk::graph::Region;
use support::{Rig, with_pinned};

fn contents(engine: &Engine, allocation: &Allocation) -> Vec<u8> {
    let mut bytes = vec![0; allocation.size() as usize];
    engine.read(allocation.address(), &mut bytes).unwrap();
    bytes
}

#[test]
fn random_transfers_match_a_flat_array() {
    // More than both halves of the staging area.
    const BYTES: usize = 33 << 20;
    for (mapped, placement) in [(true, Placement::Device), (false, Placement::Device), (true, Placement::Host)] {
        let Rig { engine, mut random, .. } = Rig::with(1, |settings| settings.map_device_memory = mapped, |_| {});
        let memory = engine.allocate(BYTES as u64, placement).unwrap();
        let pinned = engine.allocate(BYTES as u64, Placement::Host).unwrap();
        let mut model = vec![7; BYTES];
        engine.fill(memory.region(), 7).unwrap();

        for step in 0..600 {
            let length = if step % 40 == 0 { random.usize(..BYTES) } else { random.usize(..40) };
            // Small ranges crowd together, so that they collide.
            let mut place = || random.usize(..=(BYTES - length).min(100 + length));
            let (at, other) = (place(), place());
            let region = Region { address: memory.address() + at as u64, bytes: length as u64 };
            let part = &mut model[at..at + length];
            match random.u8(..8) {
                0..=2 => {
                    random.fill(part);
                    engine.write(region.address, part).unwrap();
                }
                3 => {
                    part.fill(step as u8);
                    engine.fill(region, step as u8).unwrap();
                }
                4 => {
                    model.copy_within(at..at + length, other);
                    engine.copy_async(region, memory.address() + other as u64).unwrap();
                }
                5 => with_pinned(&pinned, |host| {
                    // The second transfer must wait for the first.
                    engine.read_async(region.address, &mut host[..length]).unwrap();
                    engine.write_async(memory.address() + other as u64, &host[..length]).unwrap();
                    engine.synchronize().unwrap();
                    assert!(host[..length] == model[at..at + length], "step {step}");
                    model.copy_within(at..at + length, other);
                }),
                _ => {
                    let mut read = vec![0; length];
                    engine.read(region.address, &mut read).unwrap();
                    assert!(read == part, "step {step}");
                }
            }
        }
        assert!(contents(&engine, &memory) == model);
    }
}

#[test]
fn ranges_outside_an_allocation_are_refused() {
    let engine = Rig::new(0).engine;
    let memory = engine.allocate(100, Placement::Device).unwrap();
    let (start, inside) = (memory.address(), memory.region());
    assert!(start.is_multiple_of(Allocation::ALIGNMENT));
    let refused = |result| matches!(result, Err(Error::OutOfBounds { .. }));
    assert!(refused(engine.write(start + 1, &[0; 100])));
    assert!(refused(engine.read(start - 1, &mut [0; 2])));
    assert!(refused(engine.fill(Region { address: start, bytes: u64::MAX }, 0)));
    assert!(refused(engine.copy(inside, u64::MAX - 10)));
    drop(memory);
    assert!(refused(engine.fill(inside, 0)));
}

#[test]
fn host_memory_outlives_its_engine() {
    let engine = Rig::new(0).engine;
    let pinned = engine.allocate(64, Placement::Host).unwrap();
    engine.fill(pinned.region(), 9).unwrap();
    drop(engine);
    with_pinned(&pinned, |host| assert_eq!(host, [9; 64]));
}
