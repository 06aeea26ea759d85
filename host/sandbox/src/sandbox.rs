//! One call of a module, in a fresh instance and within limits.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use ebbtide_text::brief;
use wasmtime::{Caller, Engine, Extern, InstancePre, Linker, Module, Store, StoreLimits, StoreLimitsBuilder, Trap};
use wasmtime::{bail, format_err};

/// About a tenth of a second, which is what a policy that loops costs each decision.
pub const BASE_FUEL: u64 = 100_000_000;
/// Several times what the SDK needs to parse a byte, so that a crowded node cannot starve a sound policy.
pub const FUEL_PER_BYTE: u64 = 500;
/// For each call of an import, which takes far longer than the one instruction that makes it.
pub const HOST_CALL_FUEL: u64 = 2_000;
/// Behind the fuel, for instructions that cost more than they are charged. It is long because it counts wall-clock
/// time, and a throttled container must not fail a sound policy.
const TIME: Duration = Duration::from_secs(5);
/// How finely the time limit is kept.
const TICK: Duration = Duration::from_millis(50);
/// A plan for 110 pods needs 2 MiB.
pub const MEMORY_BYTES: usize = 32 << 20;
/// A quarter of the stack of the threads that make the calls.
pub const STACK_BYTES: usize = 512 << 10;
/// A Rust policy has a few hundred.
pub const TABLE_ELEMENTS: usize = 10_000;
/// Twice the largest plan, which leaves room for what a patch removes.
pub const REPLY_BYTES: usize = 1 << 20;
/// Enough to follow a decision, and too little to flood the log.
pub const LOG_LINES: usize = 32;
/// Longer lines are cut.
pub const LOG_LINE_BYTES: usize = 1 << 10;

/// How much a line of a policy's log matters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Debug,
    Info,
    Warn,
}

/// A limit that a call can only pass by taking long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Limit {
    Fuel,
    Time,
}

/// What a call has been given, and what it has sent.
pub struct Exchange {
    request: Vec<u8>,
    limits: StoreLimits,
    pub reply: Option<Vec<u8>>,
    pub log: Vec<(Level, String)>,
    pub exceeded: Option<Limit>,
}

/// The engine, the imports and the clock that all modules share.
pub struct Sandbox {
    engine: Engine,
    pub linker: Linker<Exchange>,
    ticker: Thread,
}

static CALLS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);

impl Sandbox {
    /// The process's sandbox.
    pub fn get() -> Result<&'static Self, String> {
        static SANDBOX: LazyLock<wasmtime::Result<Sandbox>> = LazyLock::new(Sandbox::new);
        SANDBOX.as_ref().map_err(|error| format!("the sandbox cannot start: {error:#}"))
    }

    /// Validates and compiles a module. An engine keeps its compiler's scratch space, which is 10 MB after the bundled
    /// policy, so the work is done by one that is then dropped.
    pub fn compile(&self, wasm: &[u8]) -> wasmtime::Result<Module> {
        let code = engine()?.precompile_module(wasm)?;
        // SAFETY: the code is straight from this process's own compiler, under the same settings.
        #[allow(unsafe_code)]
        unsafe {
            Module::deserialize(&self.engine, code)
        }
    }

    fn new() -> wasmtime::Result<Self> {
        let engine = engine()?;
        let mut linker = Linker::new(&engine);
        linker.func_wrap("ebbtide", "request", request)?;
        linker.func_wrap("ebbtide", "reply", reply)?;
        linker.func_wrap("ebbtide", "log", log)?;

        let clock = engine.clone();
        let ticker = thread::Builder::new().name("policy-clock".into()).spawn(move || {
            loop {
                while CALLS_UNDER_WAY.load(Ordering::SeqCst) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                clock.increment_epoch();
            }
        })?;
        Ok(Self { engine, linker, ticker: ticker.thread().clone() })
    }

    /// Calls an export. What it sent is returned even if it then failed.
    pub fn call(&self, module: &InstancePre<Exchange>, export: &str, request: Vec<u8>) -> (Exchange, Option<String>) {
        let fuel = BASE_FUEL + FUEL_PER_BYTE * request.len() as u64;
        self.call_within(module, export, request, fuel, TIME)
    }

    pub(super) fn call_within(
        &self,
        module: &InstancePre<Exchange>,
        export: &str,
        request: Vec<u8>,
        fuel: u64,
        time: Duration,
    ) -> (Exchange, Option<String>) {
        let length = request.len();
        let limits = StoreLimitsBuilder::new().memory_size(MEMORY_BYTES).table_elements(TABLE_ELEMENTS);
        let limits = limits.memories(1).tables(1).trap_on_grow_failure(true).build();
        let mut store =
            Store::new(&self.engine, Exchange { request, limits, reply: None, log: Vec::new(), exceeded: None });
        store.limiter(|exchange| &mut exchange.limits);
        store.set_epoch_deadline(time.div_duration_f64(TICK) as u64 + 1);

        CALLS_UNDER_WAY.fetch_add(1, Ordering::SeqCst);
        self.ticker.unpark();
        let outcome = store.set_fuel(fuel).and_then(|()| {
            let instance = module.instantiate(&mut store)?;
            instance.get_typed_func::<u32, ()>(&mut store, export)?.call(&mut store, length.try_into()?)
        });
        CALLS_UNDER_WAY.fetch_sub(1, Ordering::SeqCst);
        store.data_mut().exceeded = match outcome.as_ref().err().and_then(|error| error.downcast_ref()) {
            Some(Trap::OutOfFuel) => Some(Limit::Fuel),
            Some(Trap::Interrupt) => Some(Limit::Time),
            _ => None,
        };
        (store.into_data(), outcome.err().map(|error| explain(&error)))
    }
}

fn engine() -> wasmtime::Result<Engine> {
    let mut config = wasmtime::Config::new();
    config.consume_fuel(true).epoch_interruption(true).max_wasm_stack(STACK_BYTES);
    // These call the runtime, even to grow by nothing.
    let mut cost = wasmtime::OperatorCost::new();
    (cost.MemoryGrow, cost.TableGrow, cost.RefFunc) = (u8::MAX, u8::MAX, u8::MAX);
    config.operator_cost(cost);
    // A decision has to replay the same on any processor.
    config.cranelift_nan_canonicalization(true).relaxed_simd_deterministic(true);
    config.wasm_multi_memory(false).wasm_memory64(false);
    // These serve only backtraces, which say nothing about a stripped module, and they cost memory.
    config.wasm_backtrace_max_frames(None).generate_address_map(false);
    config.cranelift_debug_verifier(false);
    Engine::new(&config)
}

fn explain(error: &wasmtime::Error) -> String {
    let cause = error.root_cause().to_string();
    match error.downcast_ref::<Trap>() {
        Some(Trap::OutOfFuel) => "ran out of fuel; does it loop?".into(),
        Some(Trap::Interrupt) => "ran out of time".into(),
        Some(Trap::StackOverflow) => "ran out of stack; does it recurse?".into(),
        None if cause.contains("growing memory") => format!("needs more than {} MiB of memory", MEMORY_BYTES >> 20),
        _ => brief(&cause, 300),
    }
}

/// Charges for a call of an import, and returns the caller's memory from `start`, for `length` bytes.
fn range<'a>(
    caller: &'a mut Caller<'_, Exchange>,
    start: u32,
    length: usize,
) -> wasmtime::Result<(&'a mut [u8], &'a mut Exchange)> {
    let fuel = caller.get_fuel()?.checked_sub(HOST_CALL_FUEL).ok_or(Trap::OutOfFuel)?;
    caller.set_fuel(fuel)?;
    let Some(Extern::Memory(memory)) = caller.get_export("memory") else { bail!("exports no `memory`") };
    let (bytes, exchange) = memory.data_and_store_mut(caller);
    let bytes = bytes.get_mut(start as usize..).and_then(|rest| rest.get_mut(..length));
    Ok((bytes.ok_or_else(|| format_err!("passed a pointer outside its memory"))?, exchange))
}

fn request(mut caller: Caller<'_, Exchange>, buffer: u32) -> wasmtime::Result<()> {
    // Handed over once: copying costs the guest no fuel.
    let request = std::mem::take(&mut caller.data_mut().request);
    range(&mut caller, buffer, request.len())?.0.copy_from_slice(&request);
    Ok(())
}

fn reply(mut caller: Caller<'_, Exchange>, json: u32, length: u32) -> wasmtime::Result<()> {
    let (json, exchange) = range(&mut caller, json, length as usize)?;
    if json.len() > REPLY_BYTES {
        bail!("replied with {length} bytes, over the limit of {REPLY_BYTES}");
    }
    if exchange.reply.replace(json.to_vec()).is_some() {
        bail!("replied twice");
    }
    Ok(())
}

fn log(mut caller: Caller<'_, Exchange>, level: u32, text: u32, length: u32) -> wasmtime::Result<()> {
    let (text, exchange) = range(&mut caller, text, length as usize)?;
    if exchange.log.len() < LOG_LINES {
        let level = [Level::Debug, Level::Info].get(level as usize).copied().unwrap_or(Level::Warn);
        let text = String::from_utf8_lossy(&text[..text.len().min(2 * LOG_LINE_BYTES)]);
        exchange.log.push((level, brief(&text, LOG_LINE_BYTES)));
    } else if exchange.log.len() == LOG_LINES {
        exchange.log.push((Level::Warn, format!("logged more than {LOG_LINES} lines; the rest are dropped")));
    }
    Ok(())
}
