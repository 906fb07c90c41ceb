//! Decodes ggml's ops by name. A new op is one arm of [`decode`].

use super::params::Params;
use crate::graph::*;
use crate::ops::Declined;

pub const UNKNOWN_OP: Declined = Declined("the op is unknown");

/// The op, and how many sources it can have.
pub fn decode(name: &str, p: &mut Params) -> Result<(Op, usize), Declined> {
    Ok(match name {
        "ADD" => (Op::Binary(Binary::Add), 2),
        "SUB" => (Op::Binary(Binary::Sub), 2),
        "MUL" => (Op::Binary(Binary::Mul), 2),
        "DIV" => (Op::Binary(Binary::Div), 2),
        "UNARY" => (Op::Unary(unary(p)?), 1),
        "SCALE" => (Op::Scale { factor: p.real(0), bias: p.real(1) }, 1),
        "CLAMP" => (Op::Clamp { min: p.real(0), max: p.real(1) }, 1),
        "GLU" => (Op::Glu { kind: glu(p)?, swapped: p.flag(1) }, 2),
        "DUP" | "CONT" => (Op::Copy, 1),
        "CPY" => {
            p.drop_source(1);
            (Op::Copy, 1)
        }
        "DIAG_MASK_INF" => (Op::KeepBand { diagonals: [i32::MIN, p.int(0)], filling: Real::new(f32::NEG_INFINITY) }, 1),
        "GET_ROWS" => (Op::GetRows, 2),
        "SET_ROWS" => {
            p.drop_source(2);
            (Op::SetRows, 2)
        }
        "NORM" => (Op::Norm { kind: Norm::Layer, epsilon: p.real(0) }, 1),
        "RMS_NORM" => (Op::Norm { kind: Norm::Rms, epsilon: p.real(0) }, 1),
        "SOFT_MAX" => (Op::SoftMax { scale: p.real(0), max_bias: p.real(1) }, 3),
        "SUM_ROWS" => (Op::SumRows, 1),
        "ARGSORT" => (Op::Argsort { descending: p.flag(0) }, 1),
        "ROPE" => (Op::Rope(rope(p, false)?), 3),
        "ROPE_BACK" => (Op::Rope(rope(p, true)?), 3),
        "MUL_MAT" => (Op::MatMul { exact: forbids_rounding(p) }, 2),
        "MUL_MAT_ID" => (Op::MatMulId { exact: forbids_rounding(p) }, 3),
        "FLASH_ATTN_EXT" => {
            // The precision of sums, which we always make in f32, and a hint of how sparse the mask is.
            p.ignore(&[3, 4]);
            (Op::Attention { scale: p.real(0), max_bias: p.real(1), softcap: p.real(2) }, 5)
        }
        _ => return Err(UNKNOWN_OP),
    })
}

fn unary(p: &mut Params) -> Result<Unary, Declined> {
    Ok(match p.unary_op_name() {
        "RELU" => Unary::Relu,
        "GELU" => Unary::Gelu,
        "SILU" => Unary::Silu,
        "TANH" => Unary::Tanh,
        "SIGMOID" => Unary::Sigmoid,
        _ => return Err(UNKNOWN_OP),
    })
}

fn glu(p: &mut Params) -> Result<Glu, Declined> {
    Ok(match p.glu_op_name() {
        "REGLU" => Glu::Activated(Unary::Relu),
        "GEGLU" => Glu::Activated(Unary::Gelu),
        "SWIGLU" => Glu::Activated(Unary::Silu),
        _ => return Err(UNKNOWN_OP),
    })
}

/// Whether a product's activations must stay more precise than eight bits.
fn forbids_rounding(p: &mut Params) -> bool {
    const UNSET: i32 = 0;
    const Q8: i32 = 30;
    // The precision of sums, which we always make in f32, and a hint of what the weights hold.
    p.ignore(&[0, 1]);
    !matches!(p.int(3), UNSET | Q8..)
}

fn rope(p: &mut Params, backward: bool) -> Result<Rope, Declined> {
    let mode = match p.int(2) {
        0 => RopeMode::Normal,
        2 => RopeMode::Neox,
        8 => RopeMode::Sections,
        24 => RopeMode::Vision,
        40 => RopeMode::InterleavedSections,
        _ => return Err(Declined("its mode is unknown")),
    };
    Ok(Rope {
        mode,
        dimensions: p.count(1),
        offset: p.count(15),
        first_position: None,
        backward,
        frequency_base: p.real(5),
        frequency_scale: p.real(6),
        attention_factor: p.real(8),
        yarn: Yarn {
            original_context: p.count(4),
            extrapolation: p.real(7),
            beta_fast: p.real(9),
            beta_slow: p.real(10),
            exact_bounds: p.flag(3),
        },
        sections: [11, 12, 13, 14].map(|index| p.count(index)),
    })
}
