//! MUL_MAT and MUL_MAT_ID, with what may be fused before and behind them. `shaders/product/product.glsl` is the
//! other side of this file; `vectors` and `tiles` choose and shape the kernels.

mod tiles;
mod vectors;

use super::format::decoding_kernel;
use super::rope::Rotation;
use super::{Declined, Emitter, ensure, has_f32x4_rows, sources, staged};
use crate::graph::{DType, Node, Op, Real, Region, Tensor, Unary};
use crate::kernel::{Arguments, Cost, Kernel, Shader, Target};

/// An RMS norm of the activations, and the one row of factors that follows it.
#[derive(Clone, Copy, Debug)]
pub struct InputNorm {
    pub epsilon: Real,
    pub weights: Option<Tensor>,
}

/// `weights` times `activations`, then those of the further steps that are present, in the order of the fields.
#[derive(Clone, Debug)]
pub struct Product {
    pub weights: Tensor,
    pub activations: Tensor,
    /// Expert numbers, by slot and token.
    pub routing: Option<Tensor>,
    pub exact: bool,
    pub norm: Option<InputNorm>,
    /// F32, of the result's shape but for dimensions of one. So is `second_addend`.
    pub addend: Option<Tensor>,
    pub function: Option<Unary>,
    /// A twin of `weights`, whose product plus `second_addend` multiplies the function's result.
    pub up_weights: Option<Tensor>,
    pub rotation: Option<Rotation>,
    pub second_addend: Option<Tensor>,
    /// Which of `dst`'s columns each column goes to.
    pub dst_numbers: Option<Tensor>,
    pub dst: Tensor,
    /// The weights, in bytes, of all the products that read these activations and so run side by side.
    pub stage_bytes: u64,
}

/// What differs between the kernels' arguments.
struct Launch {
    kernel: Kernel,
    groups: u64,
    activations: Tensor,
    parts: u64,
    routing: Option<(Region, u64)>,
    partial_sums: Option<Region>,
    arrivals: Option<Region>,
}

impl Launch {
    fn new(kernel: Kernel, groups: u64, activations: Tensor, routing: Option<(Region, u64)>) -> Self {
        Self { kernel, groups, activations, parts: 1, routing, partial_sums: None, arrivals: None }
    }
}

/// A plain MUL_MAT, for ops that are made of one.
pub fn multiply(weights: &Tensor, activations: &Tensor, dst: &Tensor, out: &mut Emitter) -> Result<(), Declined> {
    let sources = vec![Some(*weights), Some(*activations)];
    Product::of(&Node { op: Op::MatMul { exact: false }, dst: *dst, sources, observable: true })?.emit(out)
}

impl Product {
    pub fn of(node: &Node) -> Result<Self, Declined> {
        let [&weights, &activations] = sources(node)?;
        let ([length, rows, matrices, batches], [_, columns, x_matrices, x_batches]) =
            (weights.shape, activations.shape);
        ensure(node.dst.dtype == DType::F32 && node.dst.has_rows_aligned_to(4), "its result is not F32")?;
        ensure(activations.dtype.is_float(), "its activations are not floats")?;
        ensure(weights.elements() > 0 && activations.shape[0] == length, "its rows differ in length")?;
        ensure(weights.rows().max(activations.rows()).max(length) < 1 << 31, "it has 2^31 or more rows")?;
        let (routing, exact, shapes_match) = match node.op {
            Op::MatMul { exact } => {
                let repeats = x_matrices.is_multiple_of(matrices) && x_batches.is_multiple_of(batches);
                (None, exact, repeats && node.dst.shape == [rows, columns, x_matrices, x_batches])
            }
            Op::MatMulId { exact } => {
                let [_, _, &routing] = sources(node)?;
                let slots = routing.shape[0];
                ensure(
                    routing.dtype == DType::I32 && routing.has_dense_rows(),
                    "its expert numbers are not dense I32",
                )?;
                let flat = batches == 1 && x_batches == 1 && routing.shape == [slots, x_matrices, 1, 1];
                (
                    Some(routing),
                    exact,
                    flat && [1, slots].contains(&columns) && node.dst.shape == [rows, slots, x_matrices, 1],
                )
            }
            _ => return Err(Declined("it is no product")),
        };
        ensure(shapes_match, "its shapes do not match")?;
        Ok(Self {
            weights,
            activations,
            routing,
            exact,
            norm: None,
            addend: None,
            function: None,
            up_weights: None,
            rotation: None,
            second_addend: None,
            dst_numbers: None,
            dst: node.dst,
            stage_bytes: 0,
        })
    }

    /// Everything that it reads but the activations, which may share memory with `dst`.
    pub fn operands(&self) -> impl Iterator<Item = &Tensor> {
        [&self.routing, &self.addend, &self.up_weights, &self.second_addend, &self.dst_numbers]
            .into_iter()
            .chain(self.norm.as_ref().map(|norm| &norm.weights))
            .flatten()
            .chain([&self.weights])
            .chain(self.rotation.iter().flat_map(Rotation::inputs))
    }

    /// The bytes of weights that it reads, at least once.
    pub fn weight_bytes(&self) -> u64 {
        let matrices = self.weights.shape[2] * self.weights.shape[3];
        let used = self.routing.map_or(matrices, |routing| routing.elements().min(matrices));
        self.weights.dtype.bytes_for(self.weights.shape[0]) * self.all_rows() * used
    }

    /// Whether the kernel that would run it applies `norm`.
    pub fn can_normalise(&self, target: &Target) -> bool {
        vectors::width(self, target).is_some() || tiles::uses_fragments(self, target)
    }

    /// The shared memory that the decoder leaves to a kernel.
    fn shared_bytes(&self, target: &Target) -> u64 {
        (target.shared_bytes - self.weights.dtype.storage().table_bytes).into()
    }

    fn all_rows(&self) -> u64 {
        self.weights.shape[1] * if self.up_weights.is_some() { 2 } else { 1 }
    }

    fn pairs(&self) -> u64 {
        self.all_rows().div_ceil(2)
    }

    fn columns(&self) -> u64 {
        self.routing.map_or(self.activations.rows(), |routing| routing.elements())
    }

    /// How many columns one matrix of weights multiplies; with routing, on average.
    fn columns_per_matrix(&self) -> u64 {
        match self.routing {
            Some(_) => self.columns().div_ceil(self.weights.shape[2]),
            None => self.activations.shape[1] * self.activations.shape[2] / self.weights.shape[2],
        }
    }

    /// How many sets of up to `width` columns there are without routing.
    fn column_sets(&self, width: u64) -> u64 {
        self.columns() / self.columns_per_matrix() * self.columns_per_matrix().div_ceil(width)
    }

    pub fn emit(&self, out: &mut Emitter) -> Result<(), Declined> {
        let mut product = self.clone();
        if !self.weights.has_dense_rows() && self.weights.dtype.is_float() {
            for weights in [&mut product.weights].into_iter().chain(&mut product.up_weights) {
                *weights = staged(weights, weights.dtype, out)?;
            }
        }
        if self.activations.dtype != DType::F32 || !self.activations.has_dense_rows() {
            product.activations = staged(&self.activations, DType::F32, out)?;
        }
        let launch = match vectors::width(&product, out.target) {
            Some(width) => vectors::launch(&mut product, width, out)?,
            None => tiles::launch(&mut product, out)?,
        };
        product.dispatch(launch, out)
    }

    /// Readies the activations for a kernel that reads them while it writes `dst`, four at a time if `wide`.
    fn isolate_activations(&mut self, wide: bool, out: &mut Emitter) -> Result<(), Declined> {
        if self.activations.region().overlaps(self.dst.region()) || (wide && !has_f32x4_rows(&self.activations)) {
            self.activations = staged(&self.activations, DType::F32, out)?;
        }
        Ok(())
    }

    /// A kernel with the constants of `product.glsl`.
    fn kernel(&self, shader: Shader, threads: u32) -> Result<Kernel, Declined> {
        let weights = [&self.weights, self.up_weights.as_ref().unwrap_or(&self.weights)];
        Ok(decoding_kernel(shader, threads, &weights)?
            .with(self.routing.is_some())
            .with(self.up_weights.is_some())
            .with(self.function.map_or(u32::MAX, |function| function as u32))
            .with(Rotation::pairing(self.rotation.as_ref()) as u32)
            .with(self.dst.dtype as u32))
    }

    fn dispatch(&self, launch: Launch, out: &mut Emitter) -> Result<(), Declined> {
        let region = |tensor: Option<Tensor>| tensor.map(|tensor| tensor.region());
        let addend = |arguments: Arguments, addend: Option<Tensor>| match addend {
            Some(addend) => arguments.reads(addend.region()).strides(&addend, 0..4),
            None => arguments.reads(None).uints([0; 4]),
        };
        // Shaders number the columns by the activations' shape, so a column that all slots share counts for each.
        let mut activations = launch.activations;
        if let (Some(routing), 1) = (self.routing, activations.shape[1]) {
            (activations.shape[1], activations.strides[1]) = (routing.shape[0], 0);
        }
        let table = self.rotation.map(|rotation| rotation.table(out)).transpose()?;
        let arguments = Arguments::new()
            .input(&self.weights)
            .reads(region(self.up_weights))
            .input(&activations)
            .reads(region(self.norm.and_then(|norm| norm.weights)));
        let arguments = addend(addend(arguments, self.addend), self.second_addend)
            .writes(self.dst.region())
            .strides(&self.dst, 0..4)
            .reads(region(self.dst_numbers))
            .reads(table)
            .reads(launch.routing.map(|(region, _)| region))
            .writes(launch.partial_sums)
            .writes(launch.arrivals)
            .uint(self.dst_numbers.map_or(0, |numbers| numbers.strides[0]))
            .uint(self.dst.shape[1])
            .uints(self.rotation.map_or([1, 0], |rotation| [rotation.head_size / 2, rotation.turning_pairs()]))
            .uint(launch.routing.map_or(0, |(_, stride)| stride))
            .float(self.norm.map_or(0.0, |norm| norm.epsilon.get()))
            .uint(launch.parts);
        let flops = (2 * self.weights.shape[0] * self.all_rows()).saturating_mul(self.columns());
        out.dispatch_costing(Cost { bytes: self.weight_bytes(), flops }, launch.kernel, launch.groups, arguments)
    }
}
