//! The ops that meant something else in the ggml of August and September 2023.

use super::ops;
use super::params::Params;
use crate::graph::*;
use crate::ops::Declined;

/// As [`ops::decode`].
pub fn decode(name: &str, p: &mut Params) -> Result<(Op, usize), Declined> {
    Ok(match name {
        "SCALE" => scale(p),
        "ROPE" => (Op::Rope(rope(p)?), 1),
        "SOFT_MAX" => (Op::SoftMax { scale: Real::new(1.0), max_bias: Real::new(0.0) }, 1),
        "DIAG_MASK_INF" => {
            // Whether it is in place, which the addresses show.
            p.ignore(&[1]);
            ops::decode(name, p)?
        }
        "ALIBI" => {
            // The number of past tokens, which the shape shows.
            p.ignore(&[0]);
            (Op::Alibi { heads: p.count(1), max_bias: p.real(2) }, 1)
        }
        // Before NORM had a parameter.
        "NORM" if p.int(0) == 0 => (Op::Norm { kind: Norm::Layer, epsilon: Real::new(1e-5) }, 1),
        "DUP" | "ADD" | "SUB" | "MUL" | "DIV" | "SQR" | "SQRT" | "LOG" | "SUM" | "SUM_ROWS" | "MEAN" | "REPEAT"
        | "NORM" | "RMS_NORM" | "MUL_MAT" | "CPY" | "CONT" | "GET_ROWS" | "CLAMP" | "UNARY" => ops::decode(name, p)?,
        // Many of the rest have since changed their parameters or the order of their sources.
        _ => return Err(ops::UNKNOWN_OP),
    })
}

/// The factor is a tensor. Unless the graph computes it, hosts write it with the CPU and never upload it.
fn scale(p: &mut Params) -> (Op, usize) {
    let factor = p.node.sources().nth(1).flatten().filter(|factor| {
        let is_scalar = factor.dtype() == Some(DType::F32) && factor.shape() == [1; 4];
        is_scalar && factor.is_leaf() && !factor.data().is_null()
    });
    let Some(factor) = factor else { return (Op::Binary(Binary::Mul), 2) };
    p.drop_source(1);
    // SAFETY: every tensor of these hosts is in CPU memory, and this one holds an f32.
    let factor = unsafe { factor.data().cast::<f32>().read_unaligned() };
    (Op::Scale { factor: Real::new(factor), bias: Real::new(0.0) }, 1)
}

fn rope(p: &mut Params) -> Result<Rope, Declined> {
    let (row, dimensions) = (p.node.shape()[0] as u32, p.count(1));
    // Whole rows turned, however few dimensions were asked for. That number only set how fast the frequencies fall.
    let mode = match p.int(2) {
        0 => RopeMode::Normal,
        2 if dimensions == row => RopeMode::Neox,
        2 => return Err(Declined("it turns several blocks of each row")),
        _ => return Err(Declined("its mode is unknown")),
    };
    // The context length, which only GLM's mode used.
    p.ignore(&[3]);
    Ok(Rope {
        mode,
        dimensions: row,
        offset: 0,
        first_position: Some(p.int(0)),
        backward: false,
        frequency_base: Real::new(p.real(4).get().powf(row as f32 / dimensions as f32)),
        frequency_scale: p.real(5),
        attention_factor: Real::new(1.0),
        yarn: Yarn::default(),
        sections: [0; 4],
    })
}
