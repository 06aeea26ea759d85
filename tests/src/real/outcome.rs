//! Counts what the load generator printed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An answer that takes this many seconds more than its work is late. A lost SYN is sent again after one.
const LATE: f64 = 1.0;

/// What one trial came to.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Outcome {
    /// Seconds from the notice until the instance could go.
    pub duration: f64,
    /// The machine's highest load average in that time.
    pub load_average: f64,
    /// What was still wrong at the end, if the workloads did not recover.
    pub unrecovered: Option<String>,
    /// By name.
    pub workloads: BTreeMap<String, Harm>,
}

impl Outcome {
    /// The failed requests of all workloads.
    pub fn failed(&self) -> usize {
        self.workloads.values().map(|harm| harm.failed).sum()
    }

    /// The late answers of all workloads.
    pub fn late(&self) -> usize {
        self.workloads.values().map(|harm| harm.late).sum()
    }
}

/// What one workload's users lost.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Harm {
    /// Requests sent.
    pub sent: usize,
    /// Those that got an error or no answer.
    pub failed: usize,
    /// Those that succeeded late.
    pub late: usize,
    /// The most seconds for which every request failed or was late.
    pub outage: f64,
    /// The fewest pods that were Ready and in its Service.
    pub least_ready: usize,
    /// The prompt, late and failed requests of each second after the notice.
    pub seconds: BTreeMap<i32, [usize; 3]>,
}

pub(super) struct Request {
    pub sent: f64,
    delay: f64,
    pub status: u16,
}

impl Request {
    pub fn is_ok(&self) -> bool {
        self.status == 200
    }
}

pub(super) fn requests(printed: &str, port: u16) -> impl Iterator<Item = Request> {
    let parse = |line: &str| {
        let mut columns = line.split(',');
        let mut number = || columns.next()?.parse::<f64>().ok();
        Some((number()? as u16, Request { sent: number()?, delay: number()?, status: number()? as u16 }))
    };
    let all = printed.lines().map(move |line| parse(line).unwrap_or_else(|| panic!("not a request: {line}")));
    all.filter(move |(its, _)| *its == port).map(|(_, request)| request)
}

pub(super) fn load_average() -> f64 {
    let text = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    text.split(' ').next().and_then(|minute| minute.parse().ok()).unwrap_or_default()
}

impl Harm {
    pub(super) fn count(printed: &str, port: u16, notice: f64, least_ready: usize) -> Self {
        let mut all: Vec<_> = requests(printed, port).collect();
        all.sort_by(|a, b| a.sent.total_cmp(&b.sent));
        let mut harm = Self { sent: all.len(), least_ready, ..Self::default() };
        let mut bad_since = None;
        for request in all {
            let (failed, late) = (!request.is_ok(), request.is_ok() && request.delay >= LATE);
            harm.failed += usize::from(failed);
            harm.late += usize::from(late);
            let second = harm.seconds.entry((request.sent - notice).floor() as i32).or_default();
            second[if failed { 2 } else { usize::from(late) }] += 1;
            harm.outage = harm.outage.max(bad_since.map_or(0.0, |since| request.sent - since));
            bad_since = (failed || late).then(|| bad_since.unwrap_or(request.sent));
        }
        harm
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_lasts_from_the_first_bad_request_to_the_next_prompt_one() {
        // In the order of their answers, with another workload's among them.
        let printed = "1,99.5,0.0,200,a\n1,101.0,0.0,503,\n2,101.5,0.0,0,\n1,104.0,0.9,200,b\n1,103.0,1.0,200,b\n\
                       1,105.0,0.0,502,\n1,106.0,0.0,200,b\n1,102.0,10.0,0,\n";
        let harm = Harm::count(printed, 1, 100.0, 1);
        assert_eq!((harm.sent, harm.failed, harm.late, harm.outage), (7, 3, 1, 3.0));
        assert_eq!([-1, 2, 3].map(|second| harm.seconds[&second]), [[1, 0, 0], [0, 0, 1], [0, 1, 0]]);
    }
}
