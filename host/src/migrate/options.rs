//! A peer's own options, whether they were given as Helm values, variables or flags.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use ebbtide_text::brief;
use serde_json::Value;

use super::Translation;
use super::fields::{self, is_blank};

/// One option, as it was written.
#[derive(Clone, Debug)]
pub struct Given {
    pub name: String,
    pub value: Value,
    /// The `valueFrom` of a variable whose value is kept elsewhere.
    pub from: Option<Value>,
}

impl Given {
    pub fn text(&self) -> String {
        fields::text(&self.value)
    }
}

/// Options that have not been dealt with yet. `queueURL`, `QUEUE_URL` and `--queue-url` are the same one.
#[derive(Default)]
pub struct Options(BTreeMap<String, Given>);

fn key(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_ascii_lowercase()
}

impl Options {
    /// Replaces an earlier value, unless this one is blank.
    pub fn add(&mut self, name: &str, value: Value, from: Option<Value>) {
        if from.is_some() || !is_blank(&value) {
            self.0.insert(key(name), Given { name: name.into(), value, from });
        }
    }

    pub fn take(&mut self, name: &str) -> Option<Given> {
        self.0.remove(&key(name))
    }

    /// An option's text. A value that is kept elsewhere cannot be translated, and guessing would change what is drained.
    pub fn text(&mut self, name: &str) -> Result<Option<String>> {
        let Some(given) = self.take(name) else { return Ok(None) };
        let name = brief(&given.name, 100);
        anyhow::ensure!(given.from.is_none(), "{name} comes from valueFrom: write its value into the input");
        Ok(Some(given.text()))
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.text(name)?.map(|text| go_bool(&text).map_err(|reason| anyhow::anyhow!("{name}: {reason}"))).transpose()
    }

    /// A number of seconds. A negative one means "not set".
    pub fn seconds(&mut self, name: &str) -> Result<Option<u64>> {
        let Some(text) = self.text(name)? else { return Ok(None) };
        let number: i32 = text.parse().with_context(|| format!("{name}: `{}` is no whole number", brief(&text, 40)))?;
        Ok(u64::try_from(number).ok())
    }

    /// Go's flags: `--name=value`, `--name value`, or `--name` alone for true, with one dash or two.
    pub fn add_flags(&mut self, args: &[String], out: &mut Translation) {
        let is_flag = |arg: &str| arg.starts_with('-') && arg.parse::<i64>().is_err();
        // What comes before the first flag is the program and its subcommand.
        let mut args = args.iter().skip_while(|arg| !is_flag(arg)).peekable();
        while let Some(arg) = args.next() {
            match arg.split_once('=') {
                _ if !is_flag(arg) => out.note("args", "a word that follows no flag is not carried over"),
                Some((name, value)) => self.add(name, value.into(), None),
                None => {
                    let value = match args.next_if(|next| !is_flag(next)).map(String::as_str) {
                        Some("false") => {
                            out.note(arg, "is taken as true, as Go reads it; for false, join the two words with =");
                            "true"
                        }
                        value => value.unwrap_or("true"),
                    };
                    self.add(arg, value.into(), None);
                }
            }
        }
    }

    /// Names whatever nothing has taken.
    pub fn finish(self, out: &mut Translation) {
        out.note_unknown(self.0.into_values().map(|given| given.name));
    }
}

/// The spellings that Go's `strconv.ParseBool` takes.
pub fn go_bool(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Ok(true),
        "false" | "f" | "0" => Ok(false),
        _ => Err(format!("`{}` is neither true nor false", brief(text, 40))),
    }
}
