//! The codebooks of the IQ1, IQ2 and IQ3 formats, which every device keeps in its memory. As constants in shaders they
//! would be slow to read on GPUs, and take lavapipe half a minute a kernel to compile.

use crate::graph::{DType, Region};

/// In their order in memory, as `scripts/codebooks.py` writes them.
const CODEBOOKS: [(DType, &str); 6] = [
    (DType::IQ1_S, include_str!("iq1_s.txt")),
    (DType::IQ2_XXS, include_str!("iq2_xxs.txt")),
    (DType::IQ2_XS, include_str!("iq2_xs.txt")),
    (DType::IQ2_S, include_str!("iq2_s.txt")),
    (DType::IQ3_XXS, include_str!("iq3_xxs.txt")),
    (DType::IQ3_S, include_str!("iq3_s.txt")),
];

/// Before the first, for kernels to read in place of an operand that they lack.
pub const ZERO_BYTES: u64 = 256;

/// All of them, as `shaders/formats/codebook.glsl` reads them.
pub fn bytes() -> Vec<u8> {
    let mut bytes = vec![0; ZERO_BYTES as usize];
    for (dtype, text) in CODEBOOKS {
        let mut lines = text.lines().skip(1).map(str::split_whitespace);
        let levels: Vec<u8> = lines.next().into_iter().flatten().filter_map(|level| level.parse().ok()).collect();
        for entry in lines.flatten() {
            let digit = |index: usize| entry.as_bytes()[index] - b'0';
            if dtype == DType::IQ1_S {
                bytes.extend((0..4).map(|index| digit(index) | digit(index + 4) << 4));
            } else {
                bytes.extend((0..entry.len()).map(|index| levels[usize::from(digit(index))]));
            }
        }
    }
    bytes
}

/// The part of `all` that the decoder of `dtype` reads, if any.
pub fn region_for(dtype: DType, all: Region) -> Option<Region> {
    let owner = if dtype == DType::IQ1_M { DType::IQ1_S } else { dtype };
    let index = CODEBOOKS.iter().position(|&(other, _)| other == owner)?;
    let size = |&(dtype, _): &(DType, &str)| u64::from(dtype.storage().table_bytes);
    Some(Region {
        address: all.address + ZERO_BYTES + CODEBOOKS[..index].iter().map(size).sum::<u64>(),
        bytes: size(&CODEBOOKS[index]),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_codebook_ends_where_the_bytes_do() {
        let all = Region { address: 0, bytes: bytes().len() as u64 };
        assert_eq!(region_for(DType::IQ3_S, all).map(Region::end), Some(all.end()));
    }
}
