//! Finds the ggml of a program, or in a folder, from its files alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, iter};

use anyhow::{Context, Result, anyhow, bail};
use walkdir::WalkDir;

use crate::linux;

/// How every failed assertion of ggml's starts, since July 2024 and before. These stay in a stripped program.
const SIGNS_OF_GGML: [&str; 2] = ["GGML_ASSERT(%s) failed", "GGML_ASSERT: %s:%d"];

pub enum Linkage {
    Shared(Host),
    /// The program holds ggml and exports it, so a plug-in can work there.
    Exported,
    /// A script or an interpreter, say, which may load ggml later.
    Unseen,
}

/// Programs that share one ggml.
pub struct Host {
    /// The library that keeps the list of back ends.
    pub ggml: PathBuf,
    /// Where that ggml looks for plug-ins.
    pub programs: PathBuf,
}

impl Host {
    pub fn libraries(&self) -> &Path {
        folder_of(&self.ggml)
    }

    /// `place` is a folder, a program or a library.
    pub fn at(place: &Path) -> Result<Self> {
        match linkage_at(place)? {
            Linkage::Shared(host) => Ok(host),
            Linkage::Exported => bail!("{place:?} has ggml built in: start it with `ggml-vk run --`"),
            Linkage::Unseen => Err(links_no_ggml(place)),
        }
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().expect("paths of files are absolute")
}

/// As the shell would find it, with links followed.
pub fn find_program(name: &Path) -> Result<PathBuf> {
    let (is_bare, exists) = (name.components().count() == 1, name.is_file());
    let program = which::which(name).map_err(|_| match (is_bare, exists) {
        (true, true) => anyhow!("there is no program {name:?} on PATH: for the file here, write ./{}", name.display()),
        (true, false) => anyhow!("there is no program {name:?} on PATH: install it, or give its path"),
        (false, true) => anyhow!("{name:?} may not be run: name a program, or allow it with `chmod +x`"),
        (false, false) => anyhow!("there is no program {name:?}: check the path"),
    })?;
    Ok(program.canonicalize()?)
}

/// `place` is a folder, a program or a library.
pub fn linkage_at(place: &Path) -> Result<Linkage> {
    let path = place.canonicalize().or_else(|_| find_program(place));
    let path = path.map_err(|_| anyhow!("there is no folder, file or program {place:?}: check the path"))?;
    if path.is_dir() { search(&path).map(Linkage::Shared) } else { linkage_of(&path) }
}

/// Fails if no back end could ever join the program.
pub fn linkage_of(program: &Path) -> Result<Linkage> {
    let dependencies = linux::dependencies(program)?;
    let libraries: Vec<_> = dependencies.iter().filter_map(|dependency| dependency.found_at.as_deref()).collect();
    let is_ggml = linux::is_library(program, "ggml");
    let candidates = || is_ggml.then_some(program).into_iter().chain(libraries.iter().copied());
    // An old ggml has no list of back ends. It is found all the same, to be told that it is too old.
    let exporter = |function| candidates().find(|library| linux::exports(library, function));
    if let Some(ggml) = exporter("ggml_backend_dev_get").or_else(|| exporter("ggml_init")) {
        let ggml = folder_of(ggml).canonicalize()?.join(ggml.file_name().unwrap_or_default());
        return Ok(Linkage::Shared(Host { ggml, programs: linux::programs_for(folder_of(program)) }));
    }
    if linux::exports(program, "ggml_backend_buffer_init") {
        return Ok(Linkage::Exported);
    }
    if let Some(missing) = dependencies.iter().find(|dependency| dependency.found_at.is_none()) {
        bail!("{program:?} needs {:?}, which was not found: add its folder to LD_LIBRARY_PATH", missing.name);
    }
    match iter::once(program).chain(libraries).find(|file| holds_ggml(file)) {
        Some(file) => Err(linked_statically(file)),
        None => Ok(Linkage::Unseen),
    }
}

fn holds_ggml(file: &Path) -> bool {
    let holds = |bytes: &[u8], sign: &str| memchr::memmem::find(bytes, sign.as_bytes()).is_some();
    fs::read(file).is_ok_and(|bytes| SIGNS_OF_GGML.iter().any(|sign| holds(&bytes, sign)))
}

pub fn links_no_ggml(program: &Path) -> anyhow::Error {
    anyhow!("{program:?} does not link ggml. If it loads ggml later, as Python and Node do, name the package's folder")
}

fn linked_statically(file: &Path) -> anyhow::Error {
    anyhow!(
        "{file:?} links ggml statically, so no other back end can join it: rebuild it with -DBUILD_SHARED_LIBS=ON, or \
         get a build that comes with ggml's shared libraries"
    )
}

/// The one ggml under `folder`.
fn search(folder: &Path) -> Result<Host> {
    let mut found = ggmls_under(folder);
    if found.is_empty() {
        found.extend(linux::libraries_for(folder).flat_map(|libraries| ggmls_under(&libraries)));
    }
    // The folder that was named wins over those inside it.
    if let Some(ggml) = found.remove(folder) {
        found = BTreeMap::from([(folder.into(), ggml)]);
    }
    if found.len() > 1 {
        let folders: String = found.keys().map(|folder| format!("\n  {}", folder.display())).collect();
        bail!("{folder:?} holds several copies of ggml. Name one of these:{folders}");
    }
    let Some((libraries, ggml)) = found.pop_first() else {
        let mut files = files_in(folder)?.into_iter();
        return Err(match files.find(|file| which::which(file).is_ok() && holds_ggml(file)) {
            Some(program) => linked_statically(&program),
            None => {
                anyhow!("there is no shared ggml in {folder:?}: name the program itself, or a folder that holds it")
            }
        });
    };
    Ok(Host { ggml, programs: linux::programs_for(&libraries) })
}

/// By their folders.
fn ggmls_under(folder: &Path) -> BTreeMap<PathBuf, PathBuf> {
    let files = WalkDir::new(folder).into_iter().flatten().map(walkdir::DirEntry::into_path);
    let ggmls = files.filter(|file| linux::is_library(file, "ggml") && file.is_file());
    ggmls.map(|ggml| (folder_of(&ggml).into(), ggml)).collect()
}

pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {folder:?}"))?;
    Ok(entries.flatten().map(|entry| entry.path()).collect())
}
