//! Keeps secrets out of results.

use super::template::Landing;
use crate::config::actions::Secret;

/// Shorter parts of a URL or a header are words rather than tokens, and hiding them would garble replies.
const SHORTEST_TOKEN: usize = 8;

/// A part of a path that is this long is taken for a token even without a digit in it.
const LONGEST_WORD: usize = 20;

/// The secrets that one request holds, in every spelling that a reply is likely to echo.
#[derive(Default)]
pub(super) struct Redactor(Vec<String>);

impl Redactor {
    /// Reads a secret, and hides it from then on.
    pub fn read(&mut self, secret: &Secret) -> Result<String, String> {
        secret.read().inspect(|value| self.hide(value))
    }

    pub fn hide(&mut self, secret: &str) {
        let escaped = |landing: Landing| landing.escape(secret).unwrap_or_default();
        let json = escaped(Landing::Json);
        let decoded = percent_encoding::percent_decode_str(secret).decode_utf8_lossy().into_owned();
        let spellings = [json.replace('/', "\\/"), json, escaped(Landing::Url), escaped(Landing::Markup), decoded];
        self.0.extend(spellings.into_iter().chain([secret.into()]).filter(|spelling| !spelling.is_empty()));
    }

    /// Hides the long words of a header, such as what follows `Bearer`. Those that `source` lacks came from the drain.
    pub fn hide_words(&mut self, value: &str, source: &str) {
        let words = value.split([' ', ',', ';']).filter(|word| word.len() >= SHORTEST_TOKEN && source.contains(word));
        words.for_each(|word| self.hide(word));
    }

    /// Hides the parts of a URL that may be tokens, as far as they stand in `source`.
    pub fn hide_url(&mut self, url: &url::Url, source: &str) {
        let values = url
            .query()
            .unwrap_or_default()
            .split('&')
            .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        let odd = |part: &&str| part.len() >= LONGEST_WORD || part.contains(|c: char| c.is_ascii_digit());
        let parts = url.path().split('/').filter(odd).chain(values).chain([url.path(), url.username()]);
        let tokens = parts.filter(|part| part.len() >= SHORTEST_TOKEN && source.contains(part));
        tokens.chain(url.password()).for_each(|token| self.hide(token));
        if let Some(password) = url.password() {
            let pair: Vec<u8> =
                percent_encoding::percent_decode_str(&format!("{}:{password}", url.username())).collect();
            self.hide(&base64::Engine::encode(&base64::engine::general_purpose::STANDARD, pair));
        }
    }

    /// The text without any secret. If it was `cut` short, it may end in half of one, which goes too.
    pub fn redact(&self, text: &str, cut: bool) -> String {
        let mut hidden = vec![false; text.len()];
        for secret in &self.0 {
            text.match_indices(secret.as_str()).for_each(|(at, _)| hidden[at..at + secret.len()].fill(true));
        }
        if cut {
            hidden[text.len().saturating_sub(self.0.iter().map(String::len).max().unwrap_or(0))..].fill(true);
        }
        let mut clean = String::new();
        for (at, c) in text.char_indices() {
            if !hidden[at] {
                clean.push(c);
            } else if at == 0 || !hidden[at - 1] {
                clean.push_str("[redacted]");
            }
        }
        clean
    }
}
