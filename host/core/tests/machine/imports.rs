//! No module of the core imports itself by way of others. That is held for the files and folders of each folder, whose
//! `mod.rs` counts as one more of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// By module, as `drain::pods::line`.
type Sources = BTreeMap<String, String>;
type Imports = BTreeMap<String, BTreeSet<String>>;

fn read(folder: &Path, module: &str, sources: &mut Sources) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "mod" => module.to_owned(),
            stem => format!("{module}::{stem}"),
        };
        if path.is_dir() {
            read(&path, &name, sources);
        } else {
            let text = fs::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]").next().unwrap().lines().filter(|line| !line.trim().starts_with("//"));
            sources.insert(name, code.collect());
        }
    }
}

/// Every path in the code, with one level of `{a, b}` spelt out, which is all that the core's imports have.
fn paths(code: &str) -> Vec<String> {
    let is_part = |c: char| c.is_alphanumeric() || "_:".contains(c);
    let groups = code.match_indices("::{").flat_map(|(at, _)| {
        let (start, group) =
            (code[..at].rsplit(|c| !is_part(c)).next().unwrap(), code[at + 3..].split('}').next().unwrap());
        assert!(!group.contains('{'), "{start} has nested braces");
        group.split(',').map(move |item| format!("{start}::{}", item.trim()))
    });
    groups
        .chain(code.split(|c| !is_part(c)).filter(|path| path.contains("::") && !path.ends_with(':')).map(String::from))
        .collect()
}

/// The module that a path in `from` ends in, if it is one of the core's.
fn resolve<'s>(path: &str, from: &str, sources: &'s Sources) -> Option<&'s String> {
    let (mut module, mut steps) = (Vec::from_iter(from.split("::")), path.split("::").peekable());
    match *steps.peek()? {
        "crate" => module.truncate(1),
        "self" | "super" => {}
        _ => return None,
    }
    for step in steps.filter(|step| !matches!(*step, "crate" | "self")) {
        if step == "super" { _ = module.pop() } else { module.push(step) }
    }
    (1..=module.len()).rev().find_map(|length| Some(sources.get_key_value(&module[..length].join("::"))?.0))
}

/// Each import, as one between two entries of the folder that has both its ends.
fn imports(sources: &Sources) -> Imports {
    let mut imports = Imports::new();
    for (from, code) in sources {
        for to in paths(code).iter().filter_map(|path| resolve(path, from, sources)).filter(|to| *to != from) {
            let shared = from.split("::").zip(to.split("::")).take_while(|(a, b)| a == b).count();
            let entry = |module: &str| Vec::from_iter(module.split("::").chain(["mod"]).take(shared + 1)).join("::");
            imports.entry(entry(from)).or_default().insert(entry(to));
        }
    }
    imports
}

/// What is left once every module has been taken away that imports nothing, or that nothing imports.
fn cycles(mut imports: Imports) -> Vec<String> {
    loop {
        let before = imports.clone();
        let is_imported = |module: &String| before.values().any(|targets| targets.contains(module));
        imports.retain(|from, targets| is_imported(from) && targets.iter().any(|to| before.contains_key(to)));
        if imports == before {
            return imports.into_keys().collect();
        }
    }
}

#[test]
fn no_module_imports_itself_by_way_of_others() {
    let mut sources = Sources::new();
    read(Path::new("src"), "crate", &mut sources);
    let imports = imports(&sources);

    assert!(imports["crate::drain::machine"].contains("crate::drain::pods"), "the imports were not read: {imports:?}");
    assert_eq!(cycles(imports), [""; 0]);
}

#[test]
fn a_cycle_is_found_between_files_between_folders_and_through_a_parent() {
    let cases: [(&[_], &[_]); 4] = [
        (&[("a", "use crate::{x, b};"), ("b", "super::a::f()"), ("c", "use crate::a;")], &["crate::a", "crate::b"]),
        (
            &[("a", ""), ("a::x", "use crate::b::Y;"), ("a::y", ""), ("b", "use crate::a::y::Z;")],
            &["crate::a", "crate::b"],
        ),
        (&[("a", "pub use self::x::X;"), ("a::x", "use super::Y;")], &["crate::a::mod", "crate::a::x"]),
        (&[("a", "pub use self::x::X;"), ("a::x", "use super::y::Y;"), ("a::y", "")], &[]),
    ];
    for (modules, expected) in cases {
        let sources = modules.iter().map(|(name, code)| (format!("crate::{name}"), (*code).into())).collect();
        assert_eq!(cycles(imports(&sources)), expected);
    }
}
