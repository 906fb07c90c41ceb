//! The Rust side of `shaders/lib/divisor.glsl`.

use super::{Declined, ensure};

/// The two words of a `Divisor`.
pub fn divisor(value: u64) -> [u64; 2] {
    let wide = u128::from(value.max(1));
    let multiplier = ((wide.next_power_of_two() - wide) << 32) / wide + 1;
    [wide as u64, multiplier as u64]
}

/// Checks that a shader can divide every number below `count`.
pub fn ensure_divisible(count: u64) -> Result<(), Declined> {
    ensure(count <= 1 << 31, "it has more than 2^31 items")
}

#[cfg(test)]
mod tests {
    use super::divisor;

    #[test]
    fn multiplying_gives_the_quotient() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let bits = random.u32(0..=31);
            let [value, multiplier] = divisor(random.u64(1..=1 << bits));
            assert!(multiplier <= u32::MAX.into());
            for n in [0, value - 1, random.u64(..1 << 31), (1 << 31) - 1] {
                assert_eq!((((n * multiplier) >> 32) + n) >> value.next_power_of_two().ilog2(), n / value);
            }
        }
    }
}
