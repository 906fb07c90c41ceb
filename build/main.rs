//! Compiles every `shaders/**/*.comp` and generates the `Shader` enum that names them.
//!
//! A line `#pragma variants A B` in a shader compiles it with each of those macros as 0 and as 1, and gives its enum
//! variant a `bool` field for each. The words `FORMAT`, `FLOAT_FORMAT` and `QUANTISED_FORMAT` stand for a field
//! `format: DType` instead, with a variant for each such type that has a decoder in `shaders/formats/`. `BFLOAT` is 1
//! with no format but BF16.

#[allow(dead_code)]
#[path = "../src/graph/dtype.rs"]
mod dtype;
mod glsl;

use std::path::{Path, PathBuf};
use std::{env, fs, process};

use dtype::DType;
use rayon::prelude::*;

/// One value of each of a shader's macros.
#[derive(Clone, Default)]
struct Variant {
    macros: String,
    /// The fields of the Rust pattern that selects it.
    fields: String,
    suffix: String,
}

struct Source {
    path: PathBuf,
    name: String,
    field_types: String,
    variants: Vec<Variant>,
}

impl Source {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).expect("a readable shader");
        let axes = text.lines().find_map(|line| line.strip_prefix("#pragma variants ")).unwrap_or_default();
        let name = path.file_stem().expect("a file name").to_string_lossy().into_owned();
        let mut source = Self { path, name, field_types: String::new(), variants: vec![Variant::default()] };
        for axis in axes.split_whitespace() {
            let (field_type, values) = match axis {
                "FORMAT" => ("format: DType".into(), formats(|_| true)),
                "FLOAT_FORMAT" => ("format: DType".into(), formats(DType::is_float)),
                "QUANTISED_FORMAT" => ("format: DType".into(), formats(DType::is_quantised)),
                _ => (format!("{}: bool", axis.to_lowercase()), vec![switch(axis, false), switch(axis, true)]),
            };
            source.field_types += &format!("{field_type}, ");
            source.variants = source.variants.iter().flat_map(|a| values.iter().map(|b| combine(a, b))).collect();
        }
        let is_moot = |variant: &Variant| {
            let has = |text| variant.fields.contains(text);
            has("bfloat: true") && has("format:") && !has("DType::BF16")
        };
        source.variants.retain(|variant| !is_moot(variant));
        source
    }

    /// The enum variant, or a pattern for it, with these fields.
    fn spelled(&self, fields: &str) -> String {
        let name: String = self.name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
        if self.field_types.is_empty() { name } else { format!("{name} {{ {fields} }}") }
    }
}

fn combine(a: &Variant, b: &Variant) -> Variant {
    Variant {
        macros: a.macros.clone() + &b.macros,
        fields: a.fields.clone() + &b.fields,
        suffix: a.suffix.clone() + &b.suffix,
    }
}

fn switch(name: &str, on: bool) -> Variant {
    let field = name.to_lowercase();
    Variant {
        macros: format!("#define {name} {}\n", u8::from(on)),
        fields: format!("{field}: {on}, "),
        suffix: if on { format!(".{field}") } else { String::new() },
    }
}

fn formats(wanted: fn(DType) -> bool) -> Vec<Variant> {
    let decodable = DType::ALL.iter().filter(|&&dtype| wanted(dtype) && (dtype.is_float() || dtype.is_quantised()));
    let variant = |dtype: &DType| {
        let dtype::Storage { name, block_values, block_bytes, body_at, body_bytes, run_order, table_bytes, .. } =
            dtype.storage();
        let numbers = [
            ("FORMAT", *dtype as u32),
            ("BLOCK_VALUES", block_values),
            ("BLOCK_BYTES", block_bytes),
            ("BODY_AT", body_at),
            ("BODY_BYTES", body_bytes),
            ("TABLE_BYTES", table_bytes),
            ("RUN_ORDER", run_order as u32),
        ];
        let decoder = if dtype.is_float() { "float".into() } else { name.to_lowercase() };
        let mut macros: String = numbers.iter().map(|(name, value)| format!("#define {name} {value}\n")).collect();
        macros += &format!("#define DECODER \"formats/{decoder}.glsl\"\n");
        Variant { macros, fields: format!("format: DType::{dtype:?}, "), suffix: format!(".{name}") }
    };
    decodable.map(variant).collect()
}

fn find_shaders(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).expect("a readable folder") {
        let path = entry.expect("a readable folder").path();
        if path.is_dir() {
            find_shaders(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "comp") {
            found.push(path);
        }
    }
}

/// Writes a variant's SPIR-V for each way of passing arguments, and returns its match arm.
fn build(source: &Source, variant: &Variant, out: &Path) -> Result<String, String> {
    let name = source.name.clone() + &variant.suffix;
    let types: String = DType::ALL.iter().map(|&dtype| format!("#define TYPE_{dtype:?} {}u\n", dtype as u32)).collect();
    let mut modules = String::new();
    for indirect in [0, 1] {
        let macros = format!("{types}{}#define INDIRECT_ARGUMENTS {indirect}\n", variant.macros);
        let file = out.join(format!("{name}.{indirect}.spv"));
        glsl::compile(&source.path, &macros, &file).map_err(|log| format!("{name}: {log}"))?;
        modules += &format!("include_bytes!({file:?}), ");
    }
    Ok(format!("Self::{} => ({name:?}, [{modules}]),\n", source.spelled(&variant.fields)))
}

fn main() {
    println!("cargo::rerun-if-changed={}", glsl::ROOT);
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // Hosts unload a plug-in while they still hold its tables, and between scoring and starting it.
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut paths = Vec::new();
    find_shaders(Path::new(glsl::ROOT), &mut paths);
    paths.sort();
    let sources: Vec<Source> = paths.into_iter().map(Source::read).collect();

    let jobs: Vec<_> = sources.iter().flat_map(|source| source.variants.iter().map(move |v| (source, v))).collect();
    let arms: Result<String, String> = jobs.par_iter().map(|(source, variant)| build(source, variant, &out)).collect();
    let arms = arms.unwrap_or_else(|log| {
        eprintln!("{log}");
        process::exit(1)
    });
    let variants: String = sources.iter().map(|source| source.spelled(&source.field_types) + ",\n").collect();
    let code = format!(
        "/// A shader, with the choices that it was compiled for.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Shader {{ {variants} }}
        impl Shader {{
            #[allow(unreachable_patterns)]
            fn compiled(self) -> Option<(&'static str, [&'static [u8]; 2])> {{
                Some(match self {{ {arms} _ => return None }})
            }}
        }}"
    );
    fs::write(out.join("shaders.rs"), code).expect("a writable OUT_DIR");
}
