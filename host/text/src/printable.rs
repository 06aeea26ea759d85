//! The characters that text from outside must not bring to a terminal or a page.

/// Whether a character steers what shows it, or shows as nothing: the controls, the line and paragraph separators, and
/// the format characters that turn the direction of text, join it or hide in it.
pub fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{ad}'
                | '\u{61c}'
                | '\u{180e}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{feff}'
                | '\u{fff9}'..='\u{fffb}'
                | '\u{1bca0}'..='\u{1bca3}'
                | '\u{1d173}'..='\u{1d17a}'
                | '\u{e0000}'..='\u{e007f}'
        )
}

/// The text on one line, with a space for each such character.
pub fn blank(text: &str) -> String {
    text.replace(is_unprintable, " ")
}

/// The same for text of several lines, which keeps its line feeds and tabs.
pub fn blank_lines(text: &str) -> String {
    text.replace(|c| is_unprintable(c) && !matches!(c, '\n' | '\t'), " ")
}

/// What to add to a syntax error in this line, counted from 1, if it holds a character that its author cannot see.
pub fn invisible_hint(text: &str, line: usize) -> String {
    let is_invisible = |c: &char| !c.is_ascii() && (c.is_whitespace() || is_unprintable(*c));
    let found = line.checked_sub(1).and_then(|index| text.lines().nth(index)?.chars().find(is_invisible));
    let hint = |c| format!("; line {line} holds the invisible character U+{:04X}, so type it again", u32::from(c));
    found.map(hint).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_format_characters_are_blanked_and_letters_of_any_script_are_not() {
        let text = "a\u{1b}\u{9b}\u{202e}\u{2066}\u{200f}\u{61c}\u{200b}\u{e0041}\rb\n\té א 中\u{202f}";
        assert_eq!(blank_lines(text), "a         b\n\té א 中\u{202f}");
        assert_eq!(blank("a\n\u{202e}b"), "a  b");
    }
}
