//! JSON that is safe to print.

use std::fmt::Write;
use std::io;

/// The same JSON, with the characters escaped that JSON allows raw but a terminal or a parser of scripts would act on:
/// DEL, the C1 controls, the line and paragraph separators, and the invisible ones, such as those that turn text round.
///
/// They can only stand inside strings, so this takes a whole document or any part of one.
pub fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        // Those below DEL are either escaped already, or the document's own white space.
        if c >= '\u{7f}' && crate::is_unprintable(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(escaped, "\\u{unit:04x}");
            }
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// A value as a command prints it: indented, with sorted keys, escaped, and ending in a line break.
pub fn pretty_json(value: &impl serde::Serialize) -> String {
    escape_json(&format!("{:#}\n", serde_json::json!(value)))
}

/// Passes what is written through [`escape_json`]. Each write must be whole characters, as a logger's lines are.
pub struct JsonWriter<W>(pub W);

impl<W: io::Write> io::Write for JsonWriter<W> {
    fn write(&mut self, json: &[u8]) -> io::Result<usize> {
        self.0.write_all(escape_json(&String::from_utf8_lossy(json)).as_bytes()).map(|()| json.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_their_neighbours_are_not() {
        let json = "{\n  \"~\u{7f}\": \"\\\\\u{9b}2J\u{9f}\u{a0}é\u{2028}\u{202e}\u{2069}\"\n}";
        assert_eq!(escape_json(json), "{\n  \"~\\u007f\": \"\\\\\\u009b2J\\u009f\u{a0}é\\u2028\\u202e\\u2069\"\n}");
        assert_eq!(escape_json("\u{200f}\u{e0041}"), "\\u200f\\udb40\\udc41");
    }
}
