//! The files of a set of policies, what their names mean, and what can be wrong with one.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use ebbtide_text::brief;
use ebbtide_text::toml_file::Problem;

use super::module::MODULE_BYTES;

/// Sixteen policies with settings and shadows. Each costs memory, and time in every decision.
pub const MAX_FILES: usize = 64;
/// The most ignored files that are named, should the directory be the wrong one altogether.
const MAX_NAMED: usize = 16;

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
    /// `None` for a file that is neither a module nor settings, or is hidden.
    pub fn of(file: &'a str) -> Option<Self> {
        let (stem, module) = [(".wasm", true), (".wasm.gz", true), (".toml", false)]
            .into_iter()
            .find_map(|(ending, module)| Some((file.strip_suffix(ending)?, module)))?;
        let shadowed = stem.strip_suffix(".shadow");
        (!is_hidden(file)).then_some(Self { policy: shadowed.unwrap_or(stem), shadow: shadowed.is_some(), module })
    }
}

/// Whether a file is none of our business, as the kubelet's `..data` and editors' locks are.
pub fn is_hidden(file: &str) -> bool {
    file.starts_with('.')
}

/// What to say of the files that are ignored. They do not fail the set, since a backup may well lie among the policies.
pub(super) fn warn_of_ignored(files: &Files) -> Vec<String> {
    let mut ignored = Vec::from_iter(files.keys().filter(|file| !is_hidden(file) && Role::of(file).is_none()));
    // Those that were probably meant to be read come first.
    ignored.sort_by_key(|file| ![".toml", ".wasm"].iter().any(|ending| file.to_lowercase().contains(ending)));
    let warning = |file: &&String| {
        format!("{}: is ignored, because it is not named NAME.toml, NAME.wasm or NAME.wasm.gz", brief(file, 200))
    };
    let more = ignored.len().saturating_sub(MAX_NAMED);
    let more = (more > 0).then(|| format!("and {more} more files are ignored"));
    ignored.iter().take(MAX_NAMED).map(warning).chain(more).collect()
}

/// Reads the policy files of a directory, following links. Of any other file that is not hidden, only the name is kept.
pub fn read_dir(dir: &Path) -> Result<Files, LoadError> {
    let name = dir.display().to_string();
    let (mut files, mut ignored) = (Files::new(), Files::new());
    for entry in std::fs::read_dir(dir).map_err(|error| unreadable(&name, &error))? {
        let entry = entry.map_err(|error| unreadable(&name, &error))?;
        let file = entry.file_name().to_string_lossy().into_owned();
        if Role::of(&file).is_none() {
            ignored.extend((!is_hidden(&file)).then_some((file, Vec::new())));
        } else if files.len() <= MAX_FILES {
            // One file too many is enough for the set to be refused.
            files.insert(file.clone(), read(&entry.path()).map_err(|error| unreadable(&file, &error))?);
        }
    }
    files.append(&mut ignored);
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
