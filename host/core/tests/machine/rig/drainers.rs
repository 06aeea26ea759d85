//! Another tool that drains the rig's node.

use ebbtide_core::eviction::{self, Record};

use super::*;

pub const CORDONING: Drainer = Drainer::Kubectl;

impl Rig {
    /// The tool has marked the Node.
    pub fn marked_by(self, tool: Drainer) -> Self {
        self.with(|rig| match tool.taint() {
            Some(key) => drop(rig.node().taints.insert(key.into(), Taint::new("", TaintEffect::NoSchedule))),
            None => rig.node().cordoned = true,
        })
    }

    pub fn give_back(&mut self) {
        (self.node().cordoned, self.node().taints) = Default::default();
    }

    /// One try, answered from the stored Drain and put on record. Gives the refusal.
    pub fn ask(&mut self, tool: Drainer, name: &str) -> Option<String> {
        let pod = self.pods.values().find(|pod| pod.name == name).map(CachedPod::whole).filter(eviction::can_help)?;
        let record = Record { spec: &self.spec, status: &self.stored };
        let notice = record.notice(&self.id, tool, "ana", false, self.now).notice;
        let answer = record.answer(&pod, &notice, None, self.now);
        if !self.spec.notices.contains_key(&notice.key) {
            self.record(notice);
        }
        self.spec.evictions.extend(answer.ask.map(|ask| (pod.uid.clone(), ask)));
        answer.refusal
    }

    /// Tries every 5 s from now on, and says when it was admitted. With `leads`, the machine runs meanwhile.
    pub fn insist(&mut self, tool: Drainer, name: &str, leads: bool) -> f64 {
        for _ in 0..2_000 {
            if self.ask(tool, name).is_none() {
                return seconds(self.now);
            }
            let next = seconds(self.now) + 5.0;
            if leads { _ = self.run_to(next) } else { self.now = at(next) }
        }
        f64::INFINITY
    }
}
