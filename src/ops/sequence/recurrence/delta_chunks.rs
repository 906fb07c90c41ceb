//! The whole chunks of a gated delta net's prompt, on matrix units: see `shaders/sequence/delta_chunks.glsl`.

use super::{Recurrence, Rule};
use crate::graph::Region;
use crate::kernel::{Arguments, Kernel, Shader};
use crate::ops::{Declined, Emitter, has_f32x4_rows};

const CHUNK: u64 = 16;
const RECORD_BYTES: u64 = 2240;
/// Fewer do not repay the further dispatches.
const FEWEST_CHUNKS: u64 = 4;
/// What a chunk takes on emulated matrices.
const CHUNK_ROUNDS: u64 = 6000;

impl Recurrence {
    /// Takes all of the first tokens that it can, and returns their number. The state goes into the first snapshot.
    pub(super) fn emit_chunks(&self, outputs: Region, last_states: Region, out: &mut Emitter) -> Result<u64, Declined> {
        let (Rule::Delta, 2, [keys, queries, gates, strengths]) = (self.rule, self.vectors, &self.streams[..]) else {
            return Ok(0);
        };
        let [size, heads, tokens, sequences] = self.values.shape;
        // Earlier snapshots fall between tokens.
        let unrecorded = if self.snapshots > 1 { tokens.saturating_sub(self.snapshots.into()) } else { tokens };
        let chunks = (unrecorded / CHUNK).min(out.target.max_rounds / CHUNK_ROUNDS);
        let aligned = [keys, queries].into_iter().all(has_f32x4_rows)
            && (self.states.address | last_states.address).is_multiple_of(16);
        let fits = [64, 128].contains(&size) && size == self.columns() && 256 * size <= out.target.shared_bytes.into();
        // Few rows go as quickly token by token.
        let gains = chunks >= FEWEST_CHUNKS && !self.has_few_rows(out.target);
        if !(out.target.has_fragments() && aligned && fits && gains) {
            return Ok(0);
        }

        let (emulated, count) = (out.target.emulates(), heads * chunks * sequences);
        let records = out.temporaries.reserve(count * RECORD_BYTES);
        let inputs = Arguments::new().input(keys).input(queries);
        let arguments = inputs.clone().input(gates).input(strengths).writes(records).uints([heads, chunks]);
        out.dispatch(Kernel::new(Shader::PrepareDeltaChunks { emulated }, 32).with(size as u32), count, arguments)?;

        let arguments = inputs.input(&self.values).reads(records).reads(self.states.region());
        let arguments = arguments.writes(outputs).writes(last_states).uint(chunks).float(self.scale);
        // A warp for each slice of 32 columns holds 16 rows, so a head takes two workgroups.
        let kernel = Kernel::new(Shader::DeltaChunks { emulated }, size as u32).with(size as u32);
        out.dispatch_costing(self.cost(CHUNK * chunks), kernel, 2 * heads * sequences, arguments)?;
        Ok(CHUNK * chunks)
    }
}
