//! The folders of `host/src` import each other in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

type Imports = BTreeMap<String, BTreeSet<String>>;

/// The code of a file or of a whole folder, without comments.
fn code(path: &Path) -> String {
    if path.is_dir() {
        fs::read_dir(path).unwrap().map(|entry| code(&entry.unwrap().path())).collect()
    } else if path.extension().is_some_and(|extension| extension == "rs") {
        let text = fs::read_to_string(path).unwrap();
        text.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect()
    } else {
        String::new()
    }
}

/// The first segment of each path that starts with `crate::`, also inside `crate::{a, b::c}`.
fn imported(code: &str) -> BTreeSet<String> {
    let word = |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut found = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            found.insert(word(path));
            continue;
        };
        found.insert(word(group));
        let mut depth = 0;
        for (at, c) in group.char_indices() {
            match c {
                '{' => depth += 1,
                '}' if depth == 0 => break,
                '}' => depth -= 1,
                ',' if depth == 0 => _ = found.insert(word(&group[at + 1..])),
                _ => {}
            }
        }
    }
    found
}

/// A chain of imports that continues `chain` and comes back to its start.
fn cycle<'a>(imports: &'a Imports, chain: &[&'a str]) -> Option<Vec<&'a str>> {
    let from = *chain.last()?;
    let mut targets = imports.get(from)?.iter().filter(|to| *to != from);
    targets.find_map(|to| {
        let longer = [chain, &[to]].concat();
        match chain.iter().position(|earlier| earlier == to) {
            Some(0) => Some(longer),
            Some(_) => None,
            None => cycle(imports, &longer),
        }
    })
}

#[test]
fn no_folder_imports_itself_by_way_of_others() {
    let entries = fs::read_dir("src").unwrap().map(|entry| entry.unwrap().path());
    let imports: Imports =
        entries.map(|path| (path.file_stem().unwrap().to_str().unwrap().into(), imported(&code(&path)))).collect();

    assert!(imports["cli"].contains("daemon"), "the imports were not read: {imports:?}");
    assert_eq!(imports.keys().find_map(|start| cycle(&imports, &[start])), None);
}

#[test]
fn a_cycle_is_found_through_grouped_imports() {
    let sources = [("a", "use crate::{x::{c, y}, b};"), ("b", "crate::c::f()"), ("c", "use crate::a;")];
    let imports: Imports = sources.into_iter().map(|(name, code)| (name.into(), imported(code))).collect();

    assert_eq!(cycle(&imports, &["a"]), Some(vec!["a", "b", "c", "a"]));
}
