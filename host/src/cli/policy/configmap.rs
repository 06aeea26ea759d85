//! `ebbtide policy configmap`.

use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::ensure;
use flate2::Compression;
use flate2::read::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;

use crate::policy::Chain;
use crate::policy::files::{self, Role};

/// What the API server allows a ConfigMap's files together.
const CONFIGMAP_BYTES: usize = 1 << 20;
/// Plain `kubectl apply` copies the object into an annotation, which holds 256 KiB with its key and a namespace.
const APPLY_BYTES: usize = 255 << 10;

#[derive(clap::Args)]
pub struct Options {
    /// The whole set of policies and their settings
    dir: PathBuf,
    /// The ConfigMap's name
    #[arg(long, default_value = "ebbtide-policies")]
    name: String,
    /// Its namespace [default: left to kubectl]
    #[arg(long, short)]
    namespace: Option<String>,
    #[command(flatten)]
    against: super::Against,
}

pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let (mut files, setup) = (files::read_dir(&options.dir)?, options.against.setup()?);
    let chain = Chain::from_files(files.clone(), &setup)?;
    crate::cli::warn_of_settings(&chain);
    files.retain(|name, _| Role::of(name).is_some());
    // Applied, an empty one would remove every policy, and it is far more likely to come from the wrong directory.
    ensure!(!files.is_empty(), "{} holds no NAME.wasm or NAME.toml", options.dir.display());
    super::check::try_out(&chain, &setup)?;

    let mut configmap = ConfigMap::default();
    configmap.metadata.name = Some(options.name.clone());
    configmap.metadata.namespace = options.namespace.clone();
    let mut size = 0;
    for (mut name, mut bytes) in files {
        let module = Role::of(&name).is_some_and(|role| role.module);
        if module && !files::is_gzip(&bytes) {
            let mut packed = Vec::new();
            GzEncoder::new(bytes.as_slice(), Compression::best()).read_to_end(&mut packed)?;
            (name, bytes) = (format!("{}.gz", name.trim_end_matches(".gz")), packed);
        }
        size += name.len() + bytes.len();
        match String::from_utf8(bytes) {
            Ok(text) => drop(configmap.data.get_or_insert_default().insert(name, text)),
            Err(binary) => {
                drop(configmap.binary_data.get_or_insert_default().insert(name, ByteString(binary.into_bytes())))
            }
        }
    }
    ensure!(
        size <= CONFIGMAP_BYTES,
        "too large: even gzipped, the set is {size} bytes and a ConfigMap holds {CONFIGMAP_BYTES}; use policy.dir"
    );
    if serde_json::to_vec(&configmap)?.len() > APPLY_BYTES {
        crate::cli::warn("this ConfigMap is too large for plain `kubectl apply`; use `kubectl apply --server-side`");
    }
    crate::cli::print(&crate::yaml::to_string(&configmap)?)
}
