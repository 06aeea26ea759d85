//! The decision log: one line of JSON for each decision, with its input.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::record::Author;

/// A few hundred plans for full nodes. With the one older file, the log takes at most twice this.
pub const MAX_BYTES: u64 = 16 << 20;

/// A line of the log.
#[derive(Serialize, Deserialize)]
pub struct Record<I, A> {
    /// `admit` or `plan`.
    pub call: String,
    pub input: I,
    pub answer: A,
    #[serde(default)]
    pub authors: Vec<Author>,
}

/// Appends a record, after moving a log that has no room for it to `PATH.1`. The file is opened each time, so it may be
/// removed or rotated from outside.
pub fn append(path: &Path, record: &Record<impl Serialize, impl Serialize>, max_bytes: u64) -> io::Result<()> {
    let mut line = serde_json::to_vec(record)?;
    line.push(b'\n');
    if line.len() as u64 > max_bytes {
        return Err(io::Error::other("a decision is larger than the whole log may be"));
    }
    let mut file = open(path)?;
    if file.metadata()?.len() + line.len() as u64 > max_bytes {
        let mut older = PathBuf::from(path);
        older.add_extension("1");
        std::fs::rename(path, older)?;
        file = open(path)?;
    }
    file.write_all(&line)
}

fn open(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).append(true).open(path)
}
