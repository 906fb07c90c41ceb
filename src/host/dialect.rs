//! One host's way of laying out tensors and numbering ops and types.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::ptr::NonNull;

use once_cell::sync::OnceCell;

use super::RawTensor;
use super::library::object_at;
use super::raw::{MAX_PARAMS, MAX_SOURCES};
use crate::graph::DType;

/// Gives the name of a value of one of ggml's enums, as a string literal, or null.
pub type NameOf = Option<unsafe extern "C" fn(value: c_int) -> *const c_char>;

/// Describes the ggml that a program was compiled with. `ggml_vk_this_host` in `ggml_vk_host.h` fills it in.
///
/// Each `_at` is the offset of a field of `struct ggml_tensor`, and each function does what ggml's of that name does.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Description {
    /// Whether SCALE takes a tensor, and ROPE `n_past`.
    pub has_2023_ops: bool,
    pub type_at: usize,
    pub ne_at: usize,
    pub nb_at: usize,
    pub op_at: usize,
    pub op_params_at: usize,
    /// In 32-bit words.
    pub op_params_count: usize,
    pub src_at: usize,
    pub src_count: usize,
    pub data_at: usize,
    /// Zero if tensors have no flags.
    pub flags_at: usize,
    pub type_name: NameOf,
    pub op_name: NameOf,
    pub unary_op_name: NameOf,
    /// Null if there is no GLU op.
    pub glu_op_name: NameOf,
    pub graph_n_nodes: Option<unsafe extern "C" fn(graph: *const c_void) -> c_int>,
    pub graph_nodes: Option<unsafe extern "C" fn(graph: *const c_void) -> *const *const c_void>,
}

/// What we make of each value of one of the host's enums. ggml exports no counts and checks no bounds, so it is only
/// asked about values that it has handed to us.
struct Names<T> {
    name_of: NameOf,
    known: Box<[OnceCell<T>]>,
}

impl<T> Names<T> {
    fn new(name_of: NameOf) -> Self {
        Self { name_of, known: (0..256).map(|_| OnceCell::new()).collect() }
    }

    fn get(&self, value: c_int, interpret: impl FnOnce(String) -> T) -> Option<&T> {
        let name_of = self.name_of?;
        Some(self.known.get(usize::try_from(value).ok()?)?.get_or_init(|| {
            // SAFETY: the host names its values with string literals. Should one be corrupt, what lies past the host's
            // table is followed only if it too points into a loaded file.
            let name = unsafe {
                Some(name_of(value)).filter(|name| object_at(name.cast()).is_some()).map(|name| CStr::from_ptr(name))
            };
            interpret(name.map_or_else(|| format!("number {value}"), |name| name.to_string_lossy().into_owned()))
        }))
    }
}

impl Names<String> {
    fn name(&self, value: c_int) -> &str {
        self.get(value, |name| name).map_or("unknown", String::as_str)
    }
}

/// A checked [`Description`], with the names looked up so far.
pub struct Dialect {
    pub(super) description: Description,
    types: Names<(Option<DType>, String)>,
    ops: Names<String>,
    unary_ops: Names<String>,
    glu_ops: Names<String>,
}

impl Dialect {
    /// # Safety
    /// The description must be true, and its functions must outlive the result.
    pub unsafe fn new(description: Description) -> Result<Self, &'static str> {
        let Description { type_name, op_name, unary_op_name, glu_op_name, graph_n_nodes, graph_nodes, .. } =
            description;
        if type_name.and(op_name).and(unary_op_name).and(graph_n_nodes).and(graph_nodes).is_none() {
            return Err("a function is missing from its description");
        }
        if description.op_params_count > MAX_PARAMS || description.src_count > MAX_SOURCES {
            return Err("its tensors have more parameters or sources than any that we know");
        }
        Ok(Self {
            description,
            types: Names::new(type_name),
            ops: Names::new(op_name),
            unary_ops: Names::new(unary_op_name),
            glu_ops: Names::new(glu_op_name),
        })
    }

    pub(super) fn unary_op_name(&self, value: c_int) -> &str {
        self.unary_ops.name(value)
    }

    pub(super) fn glu_op_name(&self, value: c_int) -> &str {
        self.glu_ops.name(value)
    }
}

/// A host's `ggml_tensor`.
#[derive(Clone, Copy)]
pub struct HostTensor<'a> {
    pub(super) dialect: &'a Dialect,
    at: NonNull<c_void>,
}

impl<'a> HostTensor<'a> {
    /// # Safety
    /// The tensor must be in this dialect, and stay unchanged with its sources for `'a`.
    pub unsafe fn new(dialect: &'a Dialect, at: NonNull<c_void>) -> Self {
        Self { dialect, at }
    }

    /// It may be followed only if the host is a measured one.
    pub fn as_raw(self) -> *const RawTensor {
        self.at.as_ptr().cast()
    }

    pub fn data(self) -> *mut c_void {
        self.field(|description| description.data_at)
    }

    pub fn shape(self) -> [i64; 4] {
        self.field(|description| description.ne_at)
    }

    pub fn op_name(self) -> &'a str {
        self.dialect.ops.name(self.field(|description| description.op_at))
    }

    /// Whether it is neither computed nor a view.
    pub fn is_leaf(self) -> bool {
        self.op_name() == "NONE"
    }

    pub fn dtype(self) -> Option<DType> {
        self.named_type()?.0
    }

    pub(super) fn strides(self) -> [usize; 4] {
        self.field(|description| description.nb_at)
    }

    pub(super) fn flags(self) -> i32 {
        if self.dialect.description.flags_at == 0 { 0 } else { self.field(|description| description.flags_at) }
    }

    pub(super) fn op_params(self) -> &'a [i32] {
        self.array(self.dialect.description.op_params_at, self.dialect.description.op_params_count)
    }

    pub(super) fn sources(self) -> impl Iterator<Item = Option<Self>> {
        let sources: &[Option<NonNull<c_void>>] =
            self.array(self.dialect.description.src_at, self.dialect.description.src_count);
        sources.iter().map(move |source| source.map(|at| Self { at, ..self }))
    }

    /// Types go by name because I32 has changed its number, and forks give numbers of their own.
    fn named_type(self) -> Option<&'a (Option<DType>, String)> {
        self.dialect.types.get(self.field(|description| description.type_at), |name| {
            (DType::ALL.iter().copied().find(|dtype| dtype.storage().name == name), name)
        })
    }

    fn field<T: Copy>(self, offset: fn(&Description) -> usize) -> T {
        self.array(offset(&self.dialect.description), 1)[0]
    }

    fn array<T>(self, offset: usize, count: usize) -> &'a [T] {
        // SAFETY: the description is true, and the methods above pair each of its offsets with that field's type.
        unsafe { std::slice::from_raw_parts(self.at.as_ptr().byte_add(offset).cast(), count) }
    }
}

impl fmt::Display for HostTensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.named_type().map_or("unknown", |(_, name)| name), self.shape())
    }
}
