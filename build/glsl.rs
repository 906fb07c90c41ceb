//! GLSL to SPIR-V.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use glslang::include::{IncludeHandler, IncludeResult, IncludeType};
use glslang::{Compiler, CompilerOptions, Shader, ShaderInput, ShaderSource, ShaderStage};
use glslang::{SpirvVersion, Target, VulkanVersion};

pub const ROOT: &str = "shaders";

/// Resolves includes from [`ROOT`], and `<decoder>` to the file that the macro `DECODER` names.
struct Includes<'a> {
    macros: &'a str,
}

impl Includes<'_> {
    fn read(&self, name: &str) -> Option<IncludeResult> {
        let decoder = || self.macros.lines().find_map(|line| line.strip_prefix("#define DECODER "));
        let name = if name == "decoder" { decoder()?.trim_matches('"') } else { name };
        Some(IncludeResult { name: name.into(), data: fs::read_to_string(Path::new(ROOT).join(name)).ok()? })
    }

    /// Hashes `text` and all that it includes.
    fn hash(&self, text: &str, hasher: &mut DefaultHasher) {
        text.hash(hasher);
        let names = text.lines().filter_map(|line| line.strip_prefix("#include "));
        for included in names.filter_map(|name| self.read(name.trim_matches(['"', '<', '>']))) {
            self.hash(&included.data, hasher);
        }
    }
}

impl IncludeHandler for Includes<'_> {
    fn include(&mut self, _: IncludeType, name: &str, _: &str, _: usize) -> Option<IncludeResult> {
        self.read(name)
    }
}

/// Compiles `path` into `output`, unless that was made from the same text. The error is the compiler's log.
pub fn compile(path: &Path, macros: &str, output: &Path) -> Result<(), String> {
    let body = fs::read_to_string(path).map_err(|error| error.to_string())?;
    let text = format!("#version 460\n#extension GL_GOOGLE_include_directive : require\n{macros}#line 1\n{body}");
    let mut includes = Includes { macros };

    let mut hasher = DefaultHasher::new();
    includes.hash(&text, &mut hasher);
    let (stamp, stamp_path) = (hasher.finish().to_le_bytes(), output.with_extension("stamp"));
    if fs::read(&stamp_path).is_ok_and(|old| old == stamp) {
        return Ok(());
    }

    let target = Target::Vulkan { version: VulkanVersion::Vulkan1_2, spirv_version: SpirvVersion::SPIRV1_5 };
    let options = CompilerOptions { target, ..CompilerOptions::default() };
    let source = ShaderSource::from(text);
    let compiler = Compiler::acquire().expect("glslang starts");
    let words = ShaderInput::new(&source, ShaderStage::Compute, &options, None, Some(&mut includes))
        .and_then(|input| Shader::new(compiler, input).parse()?.compile())
        .map_err(|error| format!("{error:?}").replace("\\n", "\n"))?;
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    fs::write(output, bytes).and_then(|()| fs::write(stamp_path, stamp)).map_err(|error| error.to_string())
}
