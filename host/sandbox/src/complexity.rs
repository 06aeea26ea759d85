//! Refuses a module that would take the compiler too long, or too much memory, before it is compiled.
//!
//! Size alone does not tell: three bytes make a loop, and the compiler's needs grow with the square of the branches in
//! one function.

use wasmparser::{BlockType, CompositeInnerType, ElementItems, FunctionBody, Operator, Payload};

/// The compiler's needs grow faster than a function does. The bundled policy's largest is a tenth of this.
pub const FUNCTION_BYTES: usize = 256 << 10;
/// In one function, as [`branches`] counts them. At this limit the compiler takes about 50 MB.
pub const FUNCTION_BRANCHES: u64 = 20_000;
/// In the whole module: one for every ten bytes of the largest.
pub const MODULE_BRANCHES: u64 = 400_000;
/// A function's branches times its variables: the compiler may have to follow each variable through each branch.
pub const FUNCTION_PATHS: u64 = 10_000_000;
/// Loops inside loops. The compiler took half a minute over 2,200.
pub const LOOP_DEPTH: u64 = 100;
/// Functions, and table entries. 20,000 empty functions take the compiler 100 MB.
pub const ITEMS: u64 = 20_000;
/// Types, imports, globals and data segments, each. Code is compiled for them too, and a Rust policy has a few dozen.
pub const DEFINITIONS: u64 = 2_000;
/// The parameters and results of one type, which a call or a block passes at the cost of two bytes.
pub const TYPE_VALUES: usize = 100;

/// What has been counted of a module so far.
#[derive(Default)]
pub struct Complexity {
    /// The number of parameters and results of each type.
    type_values: Vec<u64>,
    branches: u64,
}

pub enum Refusal {
    Invalid(wasmparser::BinaryReaderError),
    TooLarge(String),
}

impl From<wasmparser::BinaryReaderError> for Refusal {
    fn from(error: wasmparser::BinaryReaderError) -> Self {
        Self::Invalid(error)
    }
}

impl Complexity {
    /// Counts the next part of the module.
    pub fn add(&mut self, payload: Payload<'_>) -> Result<(), Refusal> {
        match payload {
            Payload::TypeSection(groups) => {
                for group in groups {
                    for defined in group?.into_types() {
                        let values = match &defined.composite_type.inner {
                            CompositeInnerType::Func(function) => function.params().len() + function.results().len(),
                            _ => 0,
                        } as u64;
                        within(values, TYPE_VALUES as u64, "a function type", "parameters and results")?;
                        self.type_values.push(values);
                        within(self.type_values.len() as u64, DEFINITIONS, "a size", "types")?;
                    }
                }
                Ok(())
            }
            Payload::ImportSection(imports) => within(imports.count().into(), DEFINITIONS, "a size", "imports"),
            Payload::FunctionSection(functions) => within(functions.count().into(), ITEMS, "a size", "functions"),
            Payload::GlobalSection(globals) => within(globals.count().into(), DEFINITIONS, "a size", "globals"),
            Payload::DataSection(segments) => within(segments.count().into(), DEFINITIONS, "a size", "data segments"),
            Payload::ElementSection(segments) => {
                let mut entries = 0;
                for segment in segments {
                    entries += 1 + u64::from(match segment?.items {
                        ElementItems::Functions(items) => items.count(),
                        ElementItems::Expressions(_, items) => items.count(),
                    });
                }
                within(entries, ITEMS, "a size", "table entries")
            }
            Payload::CodeSectionEntry(body) => self.add_function(&body),
            _ => Ok(()),
        }
    }

    fn add_function(&mut self, body: &FunctionBody<'_>) -> Result<(), Refusal> {
        within(body.as_bytes().len() as u64, FUNCTION_BYTES as u64, "a function", "bytes")?;
        let mut variables = 0;
        for locals in body.get_locals_reader()? {
            variables += u64::from(locals?.0);
        }
        let (mut count, mut widest_block) = (0, 0);
        // For each open block, how many loops it is in.
        let mut loop_depths: Vec<u64> = Vec::new();
        for operator in body.get_operators_reader()? {
            let operator = operator?;
            count += branches(&operator);
            match operator {
                Operator::Block { blockty } | Operator::Loop { blockty } | Operator::If { blockty } => {
                    let depth = loop_depths.last().unwrap_or(&0) + u64::from(matches!(operator, Operator::Loop { .. }));
                    within(depth, LOOP_DEPTH, "a function", "nested loops")?;
                    loop_depths.push(depth);
                    if let BlockType::FuncType(index) = blockty {
                        widest_block = widest_block.max(self.type_values.get(index as usize).copied().unwrap_or(0));
                    }
                }
                Operator::End => _ = loop_depths.pop(),
                _ => {}
            }
        }
        within(count, FUNCTION_BRANCHES, "a function", "branches")?;
        let paths = count.saturating_mul(variables + widest_block);
        within(paths, FUNCTION_PATHS, "a function", "branches times variables")?;
        // Setting a variable to zero costs something too, and five bytes declare 50,000.
        self.branches += count + variables / 10;
        within(self.branches, MODULE_BRANCHES, "a size", "branches")
    }
}

/// About how many basic blocks an instruction is compiled to.
fn branches(operator: &Operator<'_>) -> u64 {
    use Operator::*;
    match operator {
        // Each checks the fuel and the time, or the bounds and then calls the runtime.
        Loop { .. } | MemoryCopy { .. } | MemoryFill { .. } | MemoryInit { .. } | MemoryGrow { .. } => 8,
        TableCopy { .. } | TableFill { .. } | TableInit { .. } | TableGrow { .. } => 8,
        CallIndirect { .. } | ReturnCallIndirect { .. } | TableGet { .. } => 4,
        If { .. } => 2,
        Block { .. } | BrIf { .. } | Call { .. } | CallRef { .. } | BrOnNull { .. } | BrOnNonNull { .. } => 1,
        BrTable { targets } => 1 + u64::from(targets.len()) / 4,
        _ => 0,
    }
}

fn within(count: u64, limit: u64, what: &str, unit: &str) -> Result<(), Refusal> {
    if count > limit { Err(Refusal::TooLarge(format!("has {what} over the limit of {limit} {unit}"))) } else { Ok(()) }
}
