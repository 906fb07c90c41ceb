//! A dispatch's arguments. An address can only be passed by saying how it is used, so ordering cannot be forgotten.

use arrayvec::ArrayVec;

use crate::graph::{Region, Tensor};

/// Pushed before the arguments: the number of the launch's first workgroup, and the address of the alarm
/// (`shaders/lib/handover.glsl`).
pub const HEADER_BYTES: usize = 16;
pub const MAX_PUSH_BYTES: usize = 256;

/// Memory that a dispatch touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub region: Region,
    pub writes: bool,
    /// Whether it is published, or awaited, as `shaders/lib/handover.glsl` describes.
    pub handed_over: bool,
    /// Where among the arguments its address stands.
    word: u8,
}

/// Values in the order of the shader's `ARGUMENTS` block, in scalar layout. The builder is inlined, since copying it at
/// each step would take a fifth of planning's time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Arguments {
    words: ArrayVec<u32, { (MAX_PUSH_BYTES - HEADER_BYTES) / 4 }>,
    accesses: Vec<Access>,
    overflowed: bool,
}

impl Arguments {
    pub fn new() -> Self {
        Self { accesses: Vec::with_capacity(8), ..Self::default() }
    }

    /// A `uint`. One that does not fit makes the op decline.
    #[inline(always)]
    pub fn uint(mut self, value: impl Into<u64>) -> Self {
        self.push(value.into());
        self
    }

    fn push(&mut self, value: u64) {
        self.overflowed |= value > u32::MAX.into();
        self.words.push(value as u32);
    }

    /// An `int`.
    #[inline(always)]
    pub fn int(self, value: i32) -> Self {
        self.uint(value.cast_unsigned())
    }

    /// A `float`.
    #[inline(always)]
    pub fn float(self, value: f32) -> Self {
        self.uint(value.to_bits())
    }

    /// A `uvec2`, `uvec3` or `uvec4`.
    #[inline(always)]
    pub fn uints(mut self, values: impl IntoIterator<Item = u64>) -> Self {
        values.into_iter().for_each(|value| self.push(value));
        self
    }

    /// An `Address` that the shader reads from; zero for none.
    #[inline(always)]
    pub fn reads(self, region: impl Into<Option<Region>>) -> Self {
        self.address(region.into(), false)
    }

    /// An `Address` that the shader writes to, and may read from; zero for none.
    #[inline(always)]
    pub fn writes(self, region: impl Into<Option<Region>>) -> Self {
        self.address(region.into(), true)
    }

    /// A `Tensor` that the shader reads from; all zero for none.
    #[inline(always)]
    pub fn input<'a>(self, tensor: impl Into<Option<&'a Tensor>>) -> Self {
        match tensor.into() {
            Some(tensor) => self.reads(tensor.region()).uints(tensor.shape).strides(tensor, 0..4),
            None => self.reads(None).uints([0; 8]),
        }
    }

    /// A `Tensor` that the shader writes to.
    #[inline(always)]
    pub fn output(self, tensor: &Tensor) -> Self {
        self.writes(tensor.region()).uints(tensor.shape).strides(tensor, 0..4)
    }

    /// Strides in bytes. That of a dimension with one element is zero, so such a dimension broadcasts for free.
    #[inline(always)]
    pub fn strides(self, tensor: &Tensor, axes: std::ops::Range<usize>) -> Self {
        self.uints(axes.map(|axis| if tensor.shape[axis] > 1 { tensor.strides[axis] } else { 0 }))
    }

    /// Says whether the memory named last is handed over.
    #[inline(always)]
    pub fn handed_over(mut self, handed_over: bool) -> Self {
        if let Some(access) = self.accesses.last_mut() {
            access.handed_over |= handed_over;
        }
        self
    }

    #[inline(always)]
    fn address(mut self, region: Option<Region>, writes: bool) -> Self {
        if self.words.len() % 2 == 1 {
            self.words.push(0);
        }
        let word = self.words.len() as u8;
        self.accesses.extend(region.map(|region| Access { region, writes, handed_over: false, word }));
        self.words.extend(halves(region.unwrap_or_default().address));
        self
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }

    pub fn accesses(&self) -> &[Access] {
        &self.accesses
    }

    /// Whether every value fitted its word.
    pub fn fit(&self) -> bool {
        !self.overflowed
    }

    /// Passes every address through `moved`.
    pub fn relocate(&mut self, moved: impl Fn(u64) -> u64) {
        for access in &mut self.accesses {
            access.region.address = moved(access.region.address);
            self.words[access.word.into()..][..2].copy_from_slice(&halves(access.region.address));
        }
    }
}

fn halves(address: u64) -> [u32; 2] {
    [address as u32, (address >> 32) as u32]
}
