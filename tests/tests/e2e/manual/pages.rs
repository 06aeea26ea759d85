//! What holds for every page: its links work, its commands exist, and it names no commit.

use std::path::Path;

use ebbtide_tests::*;

use super::Page;
use crate::packaging::{ebbtide, run};

/// Whether a link leads to a file, and to a heading of it if it names one.
fn leads_somewhere(from: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let file = if path.is_empty() { from.into() } else { from.with_file_name(path) };
    let has_anchor = || {
        let page = Page::read(file.to_str().unwrap());
        let mut headings = page.prose().filter(|line| line.starts_with('#')).filter_map(|line| line.split_once(' '));
        let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
        headings.any(|(_, it)| String::from_iter(it.chars().filter(kept)).to_lowercase().replace(' ', "-") == anchor)
    };
    root().join(&file).exists() && (anchor.is_empty() || has_anchor())
}

#[test]
fn every_link_works_and_the_readme_leads_to_every_page() {
    let (pages, mut broken) = (Page::all(), Vec::new());
    for page in &pages {
        let links = page.prose().flat_map(|line| line.split("](").skip(1)).filter_map(|rest| rest.split(')').next());
        let dead = links.filter(|link| !link.starts_with("https://") && !leads_somewhere(page.path.as_ref(), link));
        broken.extend(dead.map(|link| format!("{}: {link}", page.path)));
    }
    assert_eq!(broken, [""; 0]);

    let unlisted =
        pages[1..].iter().map(|page| &page.path).filter(|path| !pages[0].text.contains(&format!("({path})")));
    assert_eq!(Vec::from_iter(unlisted), [""; 0]);
}

#[tokio::test]
async fn every_page_that_a_message_or_a_comment_names_exists() {
    let folders = ["config", "host", "policies", "sdk", "tests"];
    let named = run("grep", &[&["-rohIE", r"docs/[a-z/-]+\.md(#[a-z-]+)?"][..], &folders].concat()).await.ok();

    assert_eq!(Vec::from_iter(named.lines().filter(|link| !leads_somewhere("README.md".as_ref(), link))), [""; 0]);
}

#[test]
fn no_page_names_a_commit() {
    let is_hash = |word: &&str| {
        let has = |test: fn(&u8) -> bool| word.as_bytes().iter().any(test);
        let is_hex = !has(|byte| !byte.is_ascii_hexdigit());
        (7..=40).contains(&word.len()) && is_hex && has(u8::is_ascii_digit) && has(u8::is_ascii_lowercase)
    };
    for page in Page::all() {
        let words = page.prose().flat_map(|line| line.split(|c: char| !c.is_alphanumeric()));
        assert_eq!(Vec::from_iter(words.filter(is_hash)), [""; 0], "in {}", page.path);
    }
}

#[tokio::test]
async fn every_command_and_flag_that_a_sentence_names_exists() {
    let pages = Page::all();
    let code = pages.iter().flat_map(Page::prose).flat_map(|line| line.split('`').skip(1).step_by(2));
    let commands = std::collections::BTreeSet::from_iter(code.filter_map(|code| code.strip_prefix("ebbtide ")));
    assert!(commands.len() > 20);

    for command in commands.into_iter().filter(|command| !command.starts_with("COMMAND")) {
        let depth = 1 + usize::from(command.starts_with("policy "));
        let help = ebbtide(&Vec::from_iter(command.split(' ').take(depth).chain(["--help"]))).await.ok();
        let unknown = command.split(' ').filter(|word| word.starts_with('-') && !help.contains(word));
        assert_eq!(Vec::from_iter(unknown), [""; 0], "in `ebbtide {command}`");
    }
}
