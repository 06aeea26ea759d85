//! One page of the manual, taken apart.

use ebbtide_tests::*;

use crate::packaging::read;

pub struct Page {
    /// From the checkout's root.
    pub path: String,
    pub text: String,
}

impl Page {
    pub fn read(path: &str) -> Self {
        Self { path: path.into(), text: read(path) }
    }

    /// The README, the changelog and everything under `docs/`.
    pub fn all() -> Vec<Self> {
        let (mut paths, mut folders) = (vec!["README.md".to_owned(), "CHANGELOG.md".into()], vec!["docs".to_owned()]);
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(root().join(&folder)).unwrap().map(Result::unwrap) {
                let path = format!("{folder}/{}", entry.file_name().display());
                if entry.path().is_dir() {
                    folders.push(path);
                } else if path.ends_with(".md") {
                    paths.push(path);
                }
            }
        }
        paths.iter().map(|path| Self::read(path)).collect()
    }

    /// What stands under a heading, such as `## Events`, up to the next that is not below it.
    pub fn section(&self, heading: &str) -> Self {
        let found = self.text.split_once(&format!("\n{heading}\n"));
        let (_, rest) = found.unwrap_or_else(|| panic!("{} has no heading `{heading}`", self.path));
        // A line that starts with a single `#` is a comment in a block.
        let levels = 2..=heading.find(' ').unwrap();
        let end = levels.filter_map(|level| rest.find(&format!("\n{} ", "#".repeat(level)))).min();
        Self { path: self.path.clone(), text: rest[..end.unwrap_or(rest.len())].into() }
    }

    /// The lines outside fenced blocks.
    pub fn prose(&self) -> impl Iterator<Item = &str> {
        self.text.split("```").step_by(2).flat_map(str::lines)
    }

    /// The contents of the fenced blocks in one language.
    pub fn blocks(&self, language: &str) -> Vec<&str> {
        let fenced = self.text.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        fenced.filter(|(its, _)| *its == language).map(|(_, text)| text).collect()
    }

    /// The only block in this language that holds `text`.
    #[track_caller]
    pub fn block(&self, language: &str, text: &str) -> &str {
        match Vec::from_iter(self.blocks(language).into_iter().filter(|block| block.contains(text)))[..] {
            [block] => block,
            ref found => panic!("{} has {} {language} blocks with `{text}`", self.path, found.len()),
        }
    }

    /// The cells of each table row that begins with code, without the backticks of the first.
    pub fn rows(&self) -> Vec<Vec<&str>> {
        let rows = self.prose().filter_map(|line| line.strip_prefix("| `")?.split_once("` |"));
        rows.map(|(name, rest)| [name].into_iter().chain(rest.split('|').map(str::trim)).collect()).collect()
    }

    /// Each command of the `console` blocks, with the output that is shown for it.
    pub fn sessions(&self) -> Vec<(&str, &str)> {
        let steps = self.blocks("console").into_iter().flat_map(|block| block.trim_start_matches("$ ").split("\n$ "));
        steps.map(|step| step.split_once('\n').unwrap_or((step, ""))).collect()
    }

    /// Fails with a line that is shown as the output of `command` and that `printed` lacks. `…` stands for any text.
    pub fn shows(&self, command: &str, printed: &str) -> Result<(), String> {
        let found = self.sessions().into_iter().find(|(its, _)| *its == command);
        let (_, shown) = found.unwrap_or_else(|| panic!("{} does not show `{command}`", self.path));
        let fits = |shown: &str, real: &str| {
            let real = outline(real);
            let rest = shown.split('…').try_fold(&real[..], |rest, part| Some(rest.split_once(&outline(part))?.1));
            rest.is_some()
        };
        match shown.lines().find(|line| !printed.lines().any(|real| fits(line, real))) {
            Some(line) => Err(format!("{} shows `{line}`, but `{command}` printed:\n{printed}", self.path)),
            None => Ok(()),
        }
    }
}

/// A line without what differs from run to run: the widths of columns, times, ids and the endings of pods' names.
fn outline(line: &str) -> String {
    let is_fixed = |part: &&str| !part.contains(|c: char| c.is_ascii_digit());
    let words = line.split_whitespace().map(|word| match word.parse::<u32>() {
        Ok(_) => word.into(),
        Err(_) => Vec::from_iter(word.split('-').take_while(is_fixed)).join("-"),
    });
    words.collect::<Vec<String>>().join(" ")
}
