//! Bytes into text. Every file that a command reads as text comes through here.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The source as UTF-8 with no byte order mark, be it UTF-8 or the UTF-16 that Windows tools write.
pub fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Why a source gave no text. It reads on from the source's name.
#[derive(Debug)]
pub enum ReadError {
    Unreadable(io::Error),
    TooLarge { limit: usize },
    NotText,
}

impl std::fmt::Display for ReadError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unreadable(error) => write!(f, "cannot be read: {error}"),
            Self::TooLarge { limit } => write!(f, "is larger than the limit of {limit} bytes"),
            Self::NotText => f.write_str("is not UTF-8 text; save it as UTF-8"),
        }
    }
}

impl std::error::Error for ReadError {}

/// All of a source's [text](decoded), if that is at most `limit` bytes.
pub fn read_text(source: impl Read, limit: usize) -> Result<String, ReadError> {
    let mut bytes = Vec::new();
    decoded(source).take(limit as u64 + 1).read_to_end(&mut bytes).map_err(ReadError::Unreadable)?;
    if bytes.len() > limit {
        return Err(ReadError::TooLarge { limit });
    }
    String::from_utf8(bytes).map_err(|_| ReadError::NotText)
}

/// The same of a file.
pub fn read_file(path: impl AsRef<std::path::Path>, limit: usize) -> Result<String, ReadError> {
    read_text(std::fs::File::open(path).map_err(ReadError::Unreadable)?, limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_marked_encoding_gives_the_same_text_up_to_the_limit() {
        let marked = "\u{feff}é = 1";
        let wide = |unit: fn(u16) -> [u8; 2]| Vec::from_iter(marked.encode_utf16().flat_map(unit));
        for bytes in ["é = 1".into(), marked.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(read_text(&bytes[..], 6).unwrap(), "é = 1");
            assert!(matches!(read_text(&bytes[..], 5), Err(ReadError::TooLarge { limit: 5 })));
        }
        assert!(matches!(read_text(&b"\xe9 = 1"[..], 6), Err(ReadError::NotText)));
    }
}
