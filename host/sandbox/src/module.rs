//! Checks that bytes are a policy, and compiles them once however many sets hold them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, Weak};

use ebbtide_text::brief;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use wasmparser::{Parser, Payload};
use wasmtime::{ExternType, InstancePre};

use super::complexity::{self, Complexity};
use super::files::{Cause, is_gzip};
use super::sandbox::{Exchange, Sandbox};

/// Twenty times a typical policy. Compiling takes time and memory in proportion.
pub const MODULE_BYTES: usize = 4 << 20;

const ABI_SECTION: &str = "ebbtide-abi";
const ABI: &[u8] = b"1";
const EXPORTS: [&str; 3] = ["ebbtide_validate", "ebbtide_admit", "ebbtide_plan"];

type Refusal = (Cause, String);

/// A compiled policy.
pub struct Module {
    /// Of the unpacked bytes.
    pub hash: [u8; 32],
    pub sandbox: &'static Sandbox,
    pub code: InstancePre<Exchange>,
}

impl Module {
    /// The default policy.
    pub fn bundled() -> Result<Arc<Self>, Refusal> {
        static BUNDLED: std::sync::OnceLock<Result<Arc<Module>, Refusal>> = std::sync::OnceLock::new();
        BUNDLED.get_or_init(|| Self::load(include_bytes!("default.wasm"))).clone()
    }

    /// Takes a module, gzipped or not.
    pub fn load(bytes: &[u8]) -> Result<Arc<Self>, Refusal> {
        static IN_USE: Mutex<BTreeMap<[u8; 32], Weak<Module>>> = Mutex::new(BTreeMap::new());
        let wasm = unpack(bytes)?;
        let hash = Sha256::digest(&wasm).into();
        if let Some(module) = IN_USE.lock().get(&hash).and_then(Weak::upgrade) {
            return Ok(module);
        }
        inspect(&wasm)?;
        let module = Arc::new(Self::compile(&wasm, hash)?);
        let mut in_use = IN_USE.lock();
        in_use.retain(|_, module| module.strong_count() > 0);
        in_use.insert(hash, Arc::downgrade(&module));
        Ok(module)
    }

    /// Whether it has this function. Each is optional.
    pub fn exports(&self, name: &str) -> bool {
        self.code.module().get_export(name).is_some()
    }

    fn compile(wasm: &[u8], hash: [u8; 32]) -> Result<Self, Refusal> {
        let sandbox = Sandbox::get().map_err(|reason| (Cause::Module, reason))?;
        let module = sandbox.compile(wasm).map_err(invalid)?;
        let mismatch = |reason: String| Err((Cause::Abi, brief(&reason, 300)));
        if let Some(import) = module.imports().find(|import| import.module().starts_with("wasi")) {
            let name = import.name();
            return mismatch(format!("imports WASI (`{name}`); build it with --target wasm32-unknown-unknown"));
        }
        let code = match sandbox.linker.instantiate_pre(&module) {
            Ok(code) => code,
            Err(error) => return mismatch(format!("needs what the sandbox does not offer: {error:#}")),
        };
        for name in EXPORTS {
            let fits = |export: ExternType| {
                export.func().is_some_and(|f| f.params().map(|p| p.is_i32()).eq([true]) && f.results().len() == 0)
            };
            if !module.get_export(name).is_none_or(fits) {
                return mismatch(format!("`{name}` must be a function that takes one i32 and returns nothing"));
            }
        }
        if module.get_export("memory").is_none() || EXPORTS.iter().all(|name| module.get_export(name).is_none()) {
            return mismatch(format!("must export `memory` and at least one of {}", EXPORTS.join(", ")));
        }
        Ok(Self { hash, sandbox, code })
    }
}

fn invalid(error: impl std::fmt::Display) -> Refusal {
    (Cause::Module, brief(&format!("is not a valid WASM module: {error:#}"), 300))
}

fn unpack(bytes: &[u8]) -> Result<Cow<'_, [u8]>, Refusal> {
    let mut wasm = Cow::Borrowed(bytes);
    if is_gzip(bytes) {
        let mut unpacked = Vec::new();
        let read = flate2::read::GzDecoder::new(bytes).take(MODULE_BYTES as u64 + 1).read_to_end(&mut unpacked);
        read.map_err(|error| (Cause::Module, format!("is not valid gzip: {error}")))?;
        wasm = unpacked.into();
    }
    if wasm.len() > MODULE_BYTES {
        return Err((Cause::Size, format!("is over the limit of {MODULE_BYTES} bytes; build it with --release")));
    }
    Ok(wasm)
}

/// The checks that need no compiler.
pub(super) fn inspect(wasm: &[u8]) -> Result<(), Refusal> {
    if Parser::is_component(wasm) {
        return Err((Cause::Abi, "is a component; build it with --target wasm32-unknown-unknown".into()));
    }
    if !Parser::is_core_wasm(wasm) {
        return Err((Cause::Module, "is not a WASM module".into()));
    }
    let (mut abi, mut complexity) = (None, Complexity::default());
    for payload in Parser::new(0).parse_all(wasm) {
        match payload.map_err(invalid)? {
            Payload::CustomSection(section) if section.name() == ABI_SECTION => abi = Some(section.data()),
            other => complexity.add(other).map_err(|refusal| match refusal {
                complexity::Refusal::Invalid(error) => invalid(error),
                complexity::Refusal::TooLarge(reason) => (Cause::Size, reason),
            })?,
        }
    }
    let reason = match abi {
        Some(ABI) => return Ok(()),
        Some(other) => {
            let version = brief(&String::from_utf8_lossy(other), 20);
            format!("needs ABI {version}, and this ebbtide has ABI 1; upgrade ebbtide")
        }
        None => format!("has no `{ABI_SECTION}` section; is `ebbtide_sdk::export!` missing?"),
    };
    Err((Cause::Abi, reason))
}
