//! The runs as Markdown tables: a set for each cause, with a column for each contender.

use std::collections::BTreeMap;

use ebbtide_tests::real::{Harm, Outcome, WORKLOADS};

use crate::contender::Contender;
use crate::run::{Cause, Record};

/// The runs of each contender.
pub type Field<'a> = Vec<(&'a Contender, Vec<&'a Outcome>)>;
type Measure = (&'static str, fn(&Harm) -> f64);

const MEASURES: [Measure; 4] = [
    ("Failed requests", |harm| harm.failed as f64),
    ("Late answers", |harm| harm.late as f64),
    ("Longest outage, s", |harm| harm.outage),
    ("Least Ready pods", |harm| harm.least_ready as f64),
];

pub fn fields(records: &[Record]) -> BTreeMap<Cause, Field<'_>> {
    let mut fields = BTreeMap::<_, Field>::new();
    for Record { order, outcome } in records {
        let field = fields.entry(order.cause).or_default();
        match field.iter_mut().find(|(contender, _)| contender.name() == order.contender.name()) {
            Some((_, runs)) => runs.push(outcome),
            None => field.push((&order.contender, vec![outcome])),
        }
        field.sort_by_key(|(contender, _)| *contender);
    }
    fields
}

pub fn title(cause: Cause) -> &'static str {
    match cause {
        Cause::Hook => "A termination hook",
        Cause::Spot => "A spot warning",
        Cause::Kubectl => "`kubectl drain`",
        Cause::Autoscaler => "A played cluster-autoscaler",
        Cause::Karpenter => "A played Karpenter",
    }
}

/// The least and the greatest, or one figure if they agree.
fn range(values: impl Iterator<Item = f64>) -> String {
    let values: Vec<_> = values.map(|value| value.round() as u64).collect();
    match values.iter().min().zip(values.iter().max()) {
        None => "–".into(),
        Some((least, most)) if least == most => least.to_string(),
        Some((least, most)) => format!("{least}–{most}"),
    }
}

fn row(head: &str, field: &Field, cell: impl Fn(&Contender, &[&Outcome]) -> String) -> String {
    let cells: Vec<_> = field.iter().map(|(contender, runs)| cell(contender, runs)).collect();
    format!("| {head} | {} |\n", cells.join(" | "))
}

fn head(corner: &str, field: &Field) -> String {
    row(corner, field, |contender, _| contender.title().into()) + &"|---".repeat(field.len() + 1) + "|\n"
}

fn table(field: &Field, (name, measure): Measure) -> String {
    let mut table = head(name, field);
    let ran = |name| field.iter().flat_map(|(_, runs)| runs).any(|run| run.workloads.contains_key(name));
    for workload in WORKLOADS.iter().filter(|workload| ran(workload.name)) {
        table += &row(&format!("`{}`: {}", workload.name, workload.about), field, |_, runs| {
            range(runs.iter().filter_map(|run| run.workloads.get(workload.name)).map(measure))
        });
    }
    table
}

pub fn write(records: &[Record]) -> String {
    let mut parts = vec!["Each cell is the least and the greatest of its runs.\n".to_owned()];
    for (cause, field) in fields(records) {
        parts.push(format!("## {}\n", title(cause)));
        parts.push(
            head("", &field)
                + &row("Runs", &field, |_, runs| runs.len().to_string())
                + &row("All failed requests", &field, |_, runs| range(runs.iter().map(|run| run.failed() as f64)))
                + &row("All late answers", &field, |_, runs| range(runs.iter().map(|run| run.late() as f64)))
                + &row("Drain, s", &field, |_, runs| range(runs.iter().map(|run| run.duration)))
                + &row("Load average", &field, |_, runs| range(runs.iter().map(|run| run.load_average))),
        );
        parts.extend(MEASURES.map(|measure| table(&field, measure)));
        for (contender, runs) in &field {
            let troubles = runs.iter().filter_map(|run| run.unrecovered.as_ref());
            parts
                .extend(troubles.map(|trouble| format!("A run of {} never recovered: {trouble}\n", contender.title())));
        }
    }
    parts.join("\n")
}
