//! Cuts the body of a list into its items as it arrives.
//!
//! The API server ignores `limit` when it lists from its cache, and the pods of one node can be 50 MB. serde cannot stop
//! at the end of a chunk and go on later, so this finds where each item ends, and serde reads that item alone.

use serde::de::{DeserializeOwned, IgnoredAny};

use super::object::{List, ListMeta};

#[derive(Default)]
pub struct ListReader {
    /// The list with its array left empty.
    envelope: Vec<u8>,
    /// The item that is arriving.
    item: Vec<u8>,
    /// How many objects and arrays are open.
    depth: usize,
    /// Inside `items`, which is the only array at the top of a list.
    in_items: bool,
    in_string: bool,
    /// The byte before was a backslash in a string.
    escaped: bool,
}

impl ListReader {
    /// Hands each item that `chunk` completes to `take`.
    pub fn feed<T: DeserializeOwned>(&mut self, mut chunk: &[u8], take: &mut impl FnMut(T)) -> serde_json::Result<()> {
        while !chunk.is_empty() {
            let (was_in_items, was_in_item) = (self.in_items, self.in_item());
            let token;
            (token, chunk) = chunk.split_at(self.advance(chunk));
            if was_in_item || self.in_item() {
                self.item.extend_from_slice(token);
            } else if !(was_in_items && self.in_items) {
                self.envelope.extend_from_slice(token);
            }
            if was_in_item && !self.in_item() {
                take(serde_json::from_slice(&self.item)?);
                self.item.clear();
            }
        }
        Ok(())
    }

    /// The list's metadata. It fails if the body was cut short.
    pub fn finish(self) -> serde_json::Result<ListMeta> {
        serde_json::from_slice::<List<IgnoredAny>>(&self.envelope).map(|list| list.metadata)
    }

    fn in_item(&self) -> bool {
        self.in_items && self.depth > 2
    }

    /// Moves past one byte of `chunk`, or past a run of text in a string. Returns how many bytes that was.
    fn advance(&mut self, chunk: &[u8]) -> usize {
        if std::mem::take(&mut self.escaped) {
            return 1;
        }
        if self.in_string {
            let Some(at) = memchr::memchr2(b'"', b'\\', chunk) else { return chunk.len() };
            self.escaped = chunk[at] == b'\\';
            self.in_string = self.escaped;
            return at + 1;
        }
        match chunk[0] {
            b'"' => self.in_string = true,
            open @ (b'{' | b'[') => {
                self.in_items |= open == b'[' && self.depth == 1;
                self.depth += 1;
            }
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                self.in_items &= self.depth > 1;
            }
            _ => {}
        }
        1
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(body: &str, chunk_size: usize) -> serde_json::Result<(Vec<Value>, String)> {
        let (mut reader, mut items) = (ListReader::default(), Vec::new());
        for chunk in body.as_bytes().chunks(chunk_size) {
            reader.feed(chunk, &mut |item| items.push(item))?;
        }
        Ok((items, reader.finish()?.resource_version))
    }

    #[test]
    fn items_come_out_whole_wherever_the_chunks_end() {
        let items = vec![json!({"a": "}]\"\\", "items": [[{}], 1]}), json!({}), json!({"é": {"[{": "\\\\"}})];
        let list = json!({"a": "[", "items": items, "metadata": {"resourceVersion": "7", "other": [{}]}});
        for body in [format!("{list}"), format!("{list:#}\n")] {
            for chunk_size in 1..=body.len() {
                assert_eq!(read(&body, chunk_size).unwrap(), (items.clone(), "7".into()), "{chunk_size}");
            }
        }
    }

    #[test]
    fn a_body_that_is_cut_short_or_is_no_list_is_never_an_empty_list() {
        let body = r#"{"metadata":{"resourceVersion":"7"},"items":[{"a":1},{"b":2}]}"#;
        for end in 0..body.len() {
            assert!(read(&body[..end], 8).is_err(), "{end}");
        }
        for other in ["<html>", "{}", "[{}]", "]]}"] {
            assert!(read(other, 8).is_err(), "{other}");
        }
        assert_eq!(read(r#"{"metadata":{},"items":null}"#, 8).unwrap().0, Vec::<Value>::new());
    }
}
