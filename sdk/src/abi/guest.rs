//! The three functions that ebbtide offers a module, and all the unsafe code that a policy needs.
#![allow(unsafe_code)]

use serde_json::Value;

use super::Outcome;

#[link(wasm_import_module = "ebbtide")]
unsafe extern "C" {
    fn request(buffer: *mut u8);
    fn reply(json: *const u8, length: usize);
    #[link_name = "log"]
    fn write_log(level: u32, text: *const u8, length: usize);
}

/// Fetches a request of `length` bytes, and sends what `answer` makes of it.
pub fn serve(length: usize, answer: fn(&str) -> Outcome) {
    // A panic ends in a bare trap, so its message has to be sent first.
    std::panic::set_hook(Box::new(|panic| send([("error", panic.to_string().into())])));
    let mut buffer = vec![0; length];
    // SAFETY: ebbtide writes as many bytes as it announced, which is the buffer's length.
    unsafe { request(buffer.as_mut_ptr()) };
    match answer(str::from_utf8(&buffer).unwrap_or_default()) {
        Ok(patch) => send([("patch", patch)]),
        Err(rejection) => send([("error", rejection.reason().into()), ("key", rejection.key().into())]),
    }
}

fn send<const N: usize>(fields: [(&str, Value); N]) {
    let mut object = serde_json::Map::new();
    for (name, value) in fields {
        object.insert(name.into(), value);
    }
    let json = serde_json::to_vec(&Value::Object(object)).unwrap_or_default();
    // SAFETY: ebbtide only reads the range, and only during the call.
    unsafe { reply(json.as_ptr(), json.len()) }
}

pub(crate) fn log(level: u32, text: &str) {
    // SAFETY: ebbtide only reads the range, and only during the call.
    unsafe { write_log(level, text.as_ptr(), text.len()) }
}
