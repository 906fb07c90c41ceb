//! `cargo install` keeps only programs, so the command carries the library inside itself.
//!
//! Stable cargo does not tell a crate where a dependency's shared library is. But one run of the compiler writes both
//! that and the `.rlib`, side by side, and the compiler that runs this macro has been told where the `.rlib` is.

use std::path::Path;

use proc_macro::TokenStream;

/// The bytes of `libggml_vk.so`, in a crate that depends on `ggml-vk`.
#[proc_macro]
pub fn library(_: TokenStream) -> TokenStream {
    let arguments: Vec<String> = std::env::args().collect();
    // `cargo check` and editors build no library, and no program that would need it.
    if !arguments.iter().any(|word| word.starts_with("--emit") && word.contains("link")) {
        return "&[]".parse().expect("an expression");
    }
    let rlib = arguments.iter().find_map(|word| word.strip_prefix("ggml_vk=")).expect("`--extern ggml_vk=FILE`");
    format!("include_bytes!({:?})", Path::new(rlib).with_extension("so")).parse().expect("an expression")
}
