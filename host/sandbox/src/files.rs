//! The files of a set of policies, what their names mean, and what can be wrong with one.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use ebbtide_text::brief;
use ebbtide_text::toml_file::Problem;

use super::module::MODULE_BYTES;

/// Sixteen policies with settings and shadows. Each costs memory, and time in every decision.
pub const MAX_FILES: usize = 64;

/// Contents by file name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// Why a set of policies does not load.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{problem}")]
pub struct LoadError {
    pub cause: Cause,
    pub problem: Problem,
}

/// The kind of a [`LoadError`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Unreadable,
    Name,
    Size,
    Module,
    Abi,
    Settings,
}

impl Cause {
    /// As a metric's label.
    pub fn label(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl LoadError {
    pub fn new(file: &str, cause: Cause, reason: impl Into<String>) -> Self {
        let problem = Problem { file: brief(file, 200), line: None, key: String::new(), reason: reason.into() };
        Self { cause, problem }
    }
}

impl From<Problem> for LoadError {
    fn from(problem: Problem) -> Self {
        Self { cause: Cause::Settings, problem }
    }
}

/// What a file's name says about it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Role<'a> {
    pub policy: &'a str,
    pub shadow: bool,
    /// Else it holds settings.
    pub module: bool,
}

impl<'a> Role<'a> {
    /// `None` for files that are none of our business, such as the kubelet's and editors' hidden ones.
    pub fn of(file: &'a str) -> Option<Self> {
        let (stem, module) = [(".wasm", true), (".wasm.gz", true), (".toml", false)]
            .into_iter()
            .find_map(|(ending, module)| Some((file.strip_suffix(ending)?, module)))?;
        let shadowed = stem.strip_suffix(".shadow");
        (!file.starts_with('.')).then_some(Self {
            policy: shadowed.unwrap_or(stem),
            shadow: shadowed.is_some(),
            module,
        })
    }
}

/// Reads the policy files of a directory, following links.
pub fn read_dir(dir: &Path) -> Result<Files, LoadError> {
    let name = dir.display().to_string();
    let mut files = Files::new();
    for entry in std::fs::read_dir(dir).map_err(|error| unreadable(&name, &error))? {
        let entry = entry.map_err(|error| unreadable(&name, &error))?;
        let file = entry.file_name().to_string_lossy().into_owned();
        // One file too many is enough for the set to be refused.
        if Role::of(&file).is_some() && files.len() <= MAX_FILES {
            files.insert(file.clone(), read(&entry.path()).map_err(|error| unreadable(&file, &error))?);
        }
    }
    Ok(files)
}

/// Reads a file, or enough of it to tell that it is too large.
pub fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    // Opening a named pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("not a regular file"));
    }
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MODULE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A module is unpacked if it starts like gzip, whatever its name.
pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

fn unreadable(name: &str, error: &std::io::Error) -> LoadError {
    LoadError::new(name, Cause::Unreadable, format!("cannot be read: {error}"))
}
