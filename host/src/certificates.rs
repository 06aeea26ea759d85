//! Files of certificate authorities, trusted besides the system's.

use std::path::Path;

use reqwest::Certificate;

/// Many times all the authorities that a system trusts.
const MAX_BYTES: usize = 4 << 20;

/// A file's PEM.
pub fn read(path: &Path) -> Result<Vec<u8>, String> {
    let text = ebbtide_text::read_file(path, MAX_BYTES);
    text.map(String::into_bytes).map_err(|error| format!("{}: {error}", path.display()))
}

pub fn parse(pem: &[u8]) -> Result<Vec<Certificate>, &'static str> {
    Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty()).ok_or("holds no PEM certificate")
}
