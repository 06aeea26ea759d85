//! Tests of the policy runtime, mostly with small modules in WASM's text format.

mod answers;
mod any_pods;
mod breaker;
mod bundled;
mod compiled;
mod limits;
mod loading;

use ebbtide_sdk::*;
use serde_json::{Value, json};

use super::*;
use ebbtide_core::record::Decision;

/// A module with the ABI's imports and one page of memory, which starts with `data`.
fn module(data: &str, rest: &str) -> Vec<u8> {
    let data: String = data.bytes().map(|byte| format!("\\{byte:02x}")).collect();
    let text = format!(
        r#"(module
            (import "ebbtide" "request" (func $request (param i32)))
            (import "ebbtide" "reply" (func $reply (param i32 i32)))
            (import "ebbtide" "log" (func $log (param i32 i32 i32)))
            (@custom "ebbtide-abi" "1")
            (memory (export "memory") {pages})
            (data (i32.const 0) "{data}")
            {rest})"#,
        pages = 1 + data.len() / 3 / 65_536,
    );
    wat::parse_str(text).unwrap()
}

/// A module that gives this reply to one call.
fn replying(call: &str, reply: &str) -> Vec<u8> {
    let length = reply.len();
    module(
        reply,
        &format!(r#"(func (export "ebbtide_{call}") (param i32) (call $reply (i32.const 0) (i32.const {length})))"#),
    )
}

fn patching(call: &str, patch: Value) -> Vec<u8> {
    replying(call, &json!({"patch": patch}).to_string())
}

/// A module whose `call` runs these instructions, and then sends an empty patch.
fn running(call: &str, instructions: &str, rest: &str) -> Vec<u8> {
    let function = format!(
        r#"(func (export "ebbtide_{call}") (param $n i32) {instructions} (call $reply (i32.const 0) (i32.const 12)))"#
    );
    module(r#"{"patch":{}}"#, &(function + rest))
}

fn setup() -> Setup {
    Setup { cluster: "prod".into(), actions: Some(vec!["mute".into()]) }
}

fn set(files: &[(&str, &[u8])]) -> Files {
    files.iter().map(|(name, bytes)| (name.to_string(), bytes.to_vec())).collect()
}

fn load(files: &[(&str, &[u8])]) -> Result<Chain, LoadError> {
    Chain::from_files(set(files), &setup())
}

fn drain() -> Drain {
    let drain = Drain::caused_by(NoticeKind::Request).with_pod(Pod::named("shop/web"));
    drain.with_pod(Pod::named("shop/db-0").with_label("tier", "database"))
}

fn plan_with(module: &[u8]) -> Decision<Plan> {
    load(&[("mine.wasm", module)]).unwrap().plan(&drain())
}

/// How the module fails in `plan`, having checked that the bundled policy's answer stands.
#[track_caller]
fn failure(module: &[u8]) -> String {
    let decision = plan_with(module);
    assert_eq!(decision.answer, load(&[]).unwrap().plan(&drain()).answer);
    let failed = decision.failure().expect("the policy fails");
    assert_eq!(failed.name, "mine");
    failed.error.clone().unwrap()
}

#[track_caller]
fn passes(module: &[u8]) {
    assert_eq!(plan_with(module).failure(), None);
}

#[track_caller]
fn says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} does not say {part:?}");
}
