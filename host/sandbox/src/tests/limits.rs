//! Each limit of the sandbox, just under and just over, and modules that misbehave.

use super::*;
use crate::complexity::*;
use crate::module::{MODULE_BYTES, Module};
use crate::sandbox::*;

fn planning(instructions: &str) -> Vec<u8> {
    running("plan", instructions, "")
}

/// Counts down from `turns`, at six units of fuel a turn.
fn counting(turns: u64) -> Vec<u8> {
    let turn = "(br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1))) (drop (i32.const 0)))";
    planning(&format!("(local.set $n (i32.const {turns})) (loop {turn})"))
}

#[test]
fn fuel_ends_a_long_loop_and_grows_with_the_request() {
    let call = |turns, request| {
        let module = Module::load(&counting(turns)).unwrap();
        module.sandbox.call(&module.code, "ebbtide_plan", vec![b' '; request]).1
    };
    // The reply is a call of the host.
    let fuel = BASE_FUEL - HOST_CALL_FUEL;
    assert_eq!(call(fuel / 6 - 10, 0), None);
    says(call(fuel / 6 + 10, 0).unwrap(), "out of fuel");
    assert_eq!(call((fuel + 1_000 * FUEL_PER_BYTE) / 6 - 10, 1_000), None);
    says(failure(&planning("(loop (br 0))")), "out of fuel");
}

#[test]
fn calls_of_the_host_cost_fuel() {
    let repeating = |call: &str, turns: u64| {
        let turn = "(br_if 0 (local.tee $n (i32.sub (local.get $n) (i32.const 1))))";
        planning(&format!("(local.set $n (i32.const {turns})) (loop {call} {turn})"))
    };
    for (call, fuel) in [
        ("(call $log (i32.const 0) (i32.const 0) (i32.const 1))", HOST_CALL_FUEL),
        ("(call $request (i32.const 100))", HOST_CALL_FUEL),
        ("(drop (memory.grow (i32.const 0)))", 255),
    ] {
        passes(&repeating(call, BASE_FUEL / fuel * 9 / 10));
        says(failure(&repeating(call, BASE_FUEL / fuel * 11 / 10)), "out of fuel");
    }
}

#[test]
fn the_clock_ends_what_fuel_does_not() {
    let call = |wasm: Vec<u8>, time| {
        let module = Module::load(&wasm).unwrap();
        module.sandbox.call_within(&module.code, "ebbtide_plan", Vec::new(), u64::MAX, time).1
    };
    assert_eq!(call(counting(200_000_000), std::time::Duration::from_secs(600)), None);
    says(call(planning("(loop (br 0))"), std::time::Duration::from_millis(100)).unwrap(), "out of time");
}

#[test]
fn a_start_function_is_under_the_same_limits() {
    says(failure(&running("plan", "", "(func $spin (loop (br 0))) (start $spin)")), "out of fuel");
}

#[test]
fn memory_and_tables_grow_to_their_limits_and_no_further() {
    let growing = |pages: usize| planning(&format!("(drop (memory.grow (i32.const {})))", pages - 1));
    passes(&growing(MEMORY_BYTES >> 16));
    says(failure(&growing((MEMORY_BYTES >> 16) + 1)), "more than 32 MiB of memory");

    let with_table = |elements| running("plan", "", &format!("(table {elements} funcref)"));
    passes(&with_table(TABLE_ELEMENTS));
    says(failure(&with_table(TABLE_ELEMENTS + 1)), "table");
}

#[test]
fn recursion_ends_with_the_stack() {
    let down = "(func $down (param i32) (if (local.get 0) (then (call $down (i32.sub (local.get 0) (i32.const 1))))))";
    let recursing = |depth| running("plan", &format!("(call $down (i32.const {depth}))"), down);
    // A frame's size depends on the processor, but is from 16 to 128 bytes here.
    passes(&recursing(STACK_BYTES / 128));
    says(failure(&recursing(STACK_BYTES / 16 + 1)), "out of stack");
}

#[test]
fn a_reply_may_fill_its_limit_but_not_pass_it() {
    let padded = |length: usize| replying("plan", &(r#"{"patch":{}}"#.to_owned() + &" ".repeat(length - 12)));
    passes(&padded(REPLY_BYTES));
    says(failure(&padded(REPLY_BYTES + 1)), "over the limit");
}

#[test]
fn a_flood_of_log_lines_is_cut_and_the_decision_stands() {
    let log = |lines: usize, bytes: usize| {
        let line = format!("(call $log (i32.const 1) (i32.const 0) (i32.const {bytes}))");
        let (decision, log) = load(&[("mine.wasm", &planning(&line.repeat(lines)))]).unwrap().ask(&drain());
        assert_eq!(decision.failure(), None);
        log.into_iter().filter(|line| line.policy == "mine").map(|line| line.text).collect::<Vec<_>>()
    };
    let within = log(LOG_LINES, LOG_LINE_BYTES);
    assert_eq!(within, vec![format!("{:LOG_LINE_BYTES$}", r#"{"patch":{}}"#); LOG_LINES]);

    for lines in [LOG_LINES + 1, 10 * LOG_LINES] {
        let over = log(lines, LOG_LINE_BYTES + 1);
        assert_eq!((over.len(), &over[0]), (LOG_LINES + 1, &format!("{}…", within[0])));
        says(&over[LOG_LINES], "the rest are dropped");
    }
}

#[test]
fn a_module_may_fill_its_limit_but_not_pass_it_even_gzipped() {
    let sized = |length: usize| {
        let mut wasm = planning("");
        // A custom section with no name, whose size takes four bytes.
        let size = length - wasm.len() - 5;
        wasm.extend([0, size as u8 | 128, (size >> 7) as u8 | 128, (size >> 14) as u8 | 128, (size >> 21) as u8]);
        wasm.resize(length, 0);
        wasm
    };
    let gzip = |wasm: Vec<u8>| {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        std::io::Write::write_all(&mut packed, &wasm).and_then(|()| packed.finish()).unwrap()
    };
    passes(&gzip(sized(MODULE_BYTES)));
    for wasm in [sized(MODULE_BYTES + 1), gzip(sized(MODULE_BYTES + 1))] {
        assert_eq!(load(&[("mine.wasm", &wasm)]).unwrap_err().cause, Cause::Size);
    }
}

#[test]
fn a_function_may_fill_its_limit_but_not_pass_it() {
    // One byte counts the locals, and one ends the function.
    let sized = |length: usize| running("plan", "", &format!("(func {})", "nop ".repeat(length - 2)));
    passes(&sized(FUNCTION_BYTES));
    says(load(&[("mine.wasm", &sized(FUNCTION_BYTES + 1))]).unwrap_err(), "has a function over the limit");
}

#[test]
fn a_small_module_that_would_exhaust_the_compiler_is_refused_before_it_is_compiled() {
    let loops = |count: u64| "(loop)".repeat(count as usize);
    let in_function = |body: String| format!("(func {body})");
    let variables = |count: u64| format!("(local {}) {}", "i32 ".repeat(count as usize), "(block)".repeat(1_000));
    let parameters = |count| in_function(format!("(param {})", "i32 ".repeat(count)));
    let many = |item: &str, count: u64| item.repeat(count as usize);
    let inspect = |rest: &str| crate::module::inspect(&running("plan", "", rest));
    let full = in_function(loops(FUNCTION_BRANCHES / 8));
    let almost_full =
        many(&full, MODULE_BRANCHES / FUNCTION_BRANCHES - 1) + &in_function(loops(FUNCTION_BRANCHES / 8 - 1));
    let entries = |count| format!("(elem func {})", many("0 ", count));
    let nested = |depth| in_function(many("loop block ", depth) + &many("end end ", depth));
    for (under, over, reason) in [
        (nested(LOOP_DEPTH), nested(LOOP_DEPTH + 1), "nested loops"),
        (full.clone(), in_function(loops(FUNCTION_BRANCHES / 8 + 1)), "a function over the limit of 20000 branches"),
        (almost_full.clone(), almost_full + "(func (loop))", "a size over the limit of 400000 branches"),
        (
            in_function(variables(FUNCTION_PATHS / 1_000)),
            in_function(variables(FUNCTION_PATHS / 1_000 + 1)),
            "variables",
        ),
        (parameters(TYPE_VALUES), parameters(TYPE_VALUES + 1), "parameters and results"),
        (many("(func)", ITEMS - 1), many("(func)", ITEMS), "functions"),
        (entries(ITEMS - 1), entries(ITEMS), "table entries"),
        (many("(type (func))", DEFINITIONS - 3), many("(type (func))", DEFINITIONS - 2), "types"),
        (many("(data \"\")", DEFINITIONS - 1), many("(data \"\")", DEFINITIONS), "data segments"),
        (many("(global i32 i32.const 0)", DEFINITIONS), many("(global i32 i32.const 0)", DEFINITIONS + 1), "globals"),
    ] {
        assert_eq!(inspect(&under), Ok(()), "{reason}");
        says(inspect(&over).unwrap_err().1, reason);
    }
    assert_eq!(load(&[("mine.wasm", &planning(&loops(80_000)))]).unwrap_err().cause, Cause::Size);
}

#[test]
fn traps_bad_pointers_and_nonsense_are_failures_with_a_cause() {
    let cases = [
        (planning("unreachable"), "unreachable"),
        (planning("(drop (i32.load (i32.const 65536)))"), "out of bounds"),
        (planning("(call $request (i32.const 65535))"), "pointer outside its memory"),
        (planning("(call $reply (i32.const 65530) (i32.const 7))"), "pointer outside its memory"),
        (planning("(call $log (i32.const 0) (i32.const -1) (i32.const -1))"), "pointer outside its memory"),
        (planning("(call $reply (i32.const 0) (i32.const 12))"), "replied twice"),
        (planning("return"), "without a reply"),
        (replying("plan", "drain it"), "nonsense"),
        (replying("plan", &"[".repeat(10_000)), "nonsense"),
        (replying("plan", r#"{"patch": 7}"#), "nonsense"),
        (replying("plan", "{}"), "neither a patch nor an error"),
        (replying("plan", r#"{"error": "no \u001b[2J idea"}"#), "no  [2J idea"),
    ];
    for (module, cause) in cases {
        says(failure(&module), cause);
    }
}

#[test]
fn nothing_is_kept_from_one_call_to_the_next() {
    let once = "(if (i32.load (i32.const 64)) (then unreachable)) (i32.store (i32.const 64) (i32.const 1))";
    let chain = load(&[("mine.wasm", &planning(once))]).unwrap();
    for _ in 0..2 {
        assert_eq!(chain.plan(&drain()).failure(), None);
    }
}
