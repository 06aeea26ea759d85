//! Turns a set of files into a chain.

use std::collections::BTreeMap;
use std::path::Path;

use ebbtide_sdk::{Drain, NoticeKind, Setup};
use ebbtide_text::nearest;
use ebbtide_text::toml_file::TomlFile;

use super::chain::Chain;
use super::files::{self, Cause, Files, LoadError, MAX_FILES, Role};
use super::link::Link;
use super::module::Module;

/// The bundled policy's name.
pub const DEFAULT: &str = "default";

/// A file's name and contents.
type File<'a> = (&'a str, &'a [u8]);

#[derive(Clone, Copy, Default)]
struct Pair<'a> {
    module: Option<File<'a>>,
    settings: Option<File<'a>>,
}

impl Chain {
    /// The bundled policy alone, with its default settings.
    pub fn bundled(setup: &Setup) -> Result<Self, LoadError> {
        Self::from_files(Files::new(), setup)
    }

    /// The bundled policy, then those of a directory.
    pub fn from_dir(dir: &Path, setup: &Setup) -> Result<Self, LoadError> {
        Self::from_files(files::read_dir(dir)?, setup)
    }

    /// The bundled policy, then those among these files. One bad file fails the whole set.
    pub fn from_files(files: Files, setup: &Setup) -> Result<Self, LoadError> {
        let (chain, errors) = salvage(&files, setup);
        errors.into_iter().next().map_or(Ok(chain), Err)
    }
}

/// Loads what can be loaded. A policy that cannot may be the one that says a node is not ours, so it is not just left
/// out: it counts as failing in every decision.
pub fn salvage(files: &Files, setup: &Setup) -> (Chain, Vec<LoadError>) {
    let mut chain = Chain::empty(setup);
    chain.ignored = files::warn_of_ignored(files);
    let mut errors = Vec::new();
    let mut fail = |chain: &mut Chain, name: &str, shadow: bool, error: LoadError| {
        if !shadow {
            chain.add_missing(name, &error);
        }
        errors.push(error);
    };

    // In this order, a shadow comes after the policies whose files it may borrow.
    let mut pairs = BTreeMap::from([((false, DEFAULT), Pair::default())]);
    let roles = files.iter().filter_map(|(file, bytes)| Some((Role::of(file)?, file.as_str(), bytes.as_slice())));
    for (index, (role, file, bytes)) in roles.enumerate() {
        if index == MAX_FILES {
            let reason = format!("is beyond the limit of {MAX_FILES} files");
            fail(&mut chain, role.policy, false, LoadError::new(file, Cause::Size, reason));
            break;
        }
        let pair = pairs.entry((role.shadow, role.policy)).or_default();
        let place = if role.module { &mut pair.module } else { &mut pair.settings };
        if let Some((twin, _)) = place.replace((file, bytes)) {
            let error = LoadError::new(file, Cause::Name, format!("is the same policy as {twin}; keep one"));
            fail(&mut chain, role.policy, role.shadow, error);
        }
    }

    let known = pairs.iter().filter(|((_, name), pair)| pair.module.is_some() || *name == DEFAULT);
    let known: Vec<_> = known.map(|((_, name), _)| *name).collect();
    for (&(shadow, name), own) in &pairs {
        let live = pairs.get(&(false, name)).copied().unwrap_or_default();
        let pair = Pair { module: own.module.or(live.module), settings: own.settings.or(live.settings) };
        match link(name, pair, &known, setup) {
            Ok(link) if shadow => chain.shadows.push(link),
            Ok(link) => chain.put(link),
            Err(error) => fail(&mut chain, name, shadow, error),
        }
    }
    // Whatever is wrong with its settings, nothing can be planned without the bundled policy.
    if chain.links.iter().all(|link| link.name != DEFAULT)
        && let Ok(link) = link(DEFAULT, Pair::default(), &known, setup)
    {
        chain.put(link);
    }
    (chain, errors)
}

fn link(name: &str, pair: Pair<'_>, known: &[&str], setup: &Setup) -> Result<Link, LoadError> {
    let usual = format!("{name}.toml");
    let (settings_file, settings) = pair.settings.unwrap_or((&usual, b""));
    let misnamed = |file: &str, reason: &str| Err(LoadError::new(file, Cause::Name, reason));
    // Names go into metric labels, Drain objects and ConfigMap keys.
    if name.len() > 63 || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        let file = pair.module.map_or(settings_file, |(file, _)| file);
        return misnamed(file, "a policy's name is up to 63 letters, digits, `-`, `_` and `.`");
    }
    let (file, module) = match pair.module {
        Some((file, _)) if name == DEFAULT => {
            return misnamed(file, "`default` is the bundled policy; rename this one");
        }
        Some((file, bytes)) => (file, Module::load(bytes)),
        None if name == DEFAULT => ("the bundled policy", Module::bundled()),
        None => {
            let meant = nearest(name, known.iter().copied()).map(|meant| {
                // Known under this very name, its only module is a shadow.
                format!("; did you mean {meant}{}.toml?", if meant == name { ".shadow" } else { "" })
            });
            return misnamed(settings_file, &format!("there is no {name}.wasm{}", meant.unwrap_or_default()));
        }
    };
    let module = module.map_err(|(cause, reason)| LoadError::new(file, cause, reason))?;
    let settings = TomlFile::from_bytes(settings_file, settings)?;
    let link = Link::new(name, (file, module), &settings, setup)?;
    if name == DEFAULT && pair.settings.is_some() {
        // Some settings pass straight into plans, and only the host knows what a plan may hold.
        let mut alone = Chain::empty(setup);
        alone.put(link.clone());
        for kind in NoticeKind::WORDS {
            let decision = alone.plan(&Drain::caused_by((*kind).into()));
            if let Some(error) = decision.failure().and_then(|author| author.error.as_ref()) {
                let reason = format!("with these settings, the policy {error}");
                return Err(settings.problem(&format!("notice.{kind}"), &reason).into());
            }
        }
    }
    Ok(link)
}
