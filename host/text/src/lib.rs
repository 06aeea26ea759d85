//! Text from outside, made safe to log, store and print.

mod decode;
mod json;
mod printable;
pub mod toml_file;

pub use self::decode::{ReadError, decoded, read_file, read_text};
pub use self::json::{JsonWriter, escape_json, pretty_json};
pub use self::printable::{blank, blank_lines, invisible_hint, is_unprintable};

/// Such as "1 node" or "3 nodes".
pub fn count(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `limit` bytes of `text`, on one line and without [unprintable](is_unprintable) characters.
pub fn brief(text: &str, limit: usize) -> String {
    let mut short = blank(&text[..text.floor_char_boundary(limit)]);
    if text.len() > limit {
        short.push('…');
    }
    short
}

/// An error and its causes, on one line.
pub fn causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    brief(&text, 400)
}

/// The candidate that `word` was most likely meant to be.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = candidates.into_iter().map(|candidate| (strsim::jaro_winkler(word, candidate), candidate));
    // Below this, suggestions are more often wrong than right.
    scored.filter(|(score, _)| *score > 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brief_text_cannot_steer_a_terminal_or_split_a_character() {
        assert_eq!(brief("a\u{1b}[2J\nb", 20), "a [2J b");
        assert_eq!(brief("ééé", 3), "é…");
    }
}
