//! Fencing: a status is written only on top of the revision that its writer knows, so an old leader cannot write.

use crate::record::Status;

/// One leader's writes of one Drain.
#[derive(Clone, Debug)]
pub struct Fence {
    term: String,
    /// The stored revision. It runs ahead of the machine's count after a write whose reply was lost.
    revision: u64,
}

/// What it means that a write was refused.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// An earlier write of ours landed, though its reply was lost. Stamp the status again, and send it.
    Behind,
    /// The revision was right, so the API server has some other objection.
    Invalid,
    /// Another leader has written the Drain, or it is gone. Drop the machine.
    Overtaken,
}

impl Fence {
    /// `term` names the leader's term, and `stored` is the status that its machine starts from.
    pub fn new(term: String, stored: &Status) -> Self {
        Self { term, revision: stored.revision }
    }

    /// Makes the status the successor of the stored one. It may be written only if that still has the revision before.
    pub fn stamp(&self, status: &mut Status) {
        status.leader.clone_from(&self.term);
        status.revision = self.revision + 1;
    }

    pub fn written(&mut self) {
        self.revision += 1;
    }

    /// `stored` is the status as it has been read afresh, if the Drain is still there.
    pub fn refused(&mut self, stored: Option<&Status>) -> Refusal {
        match stored {
            Some(stored) if stored.revision == self.revision => Refusal::Invalid,
            Some(stored) if stored.leader == self.term && stored.revision == self.revision + 1 => {
                self.written();
                Refusal::Behind
            }
            _ => Refusal::Overtaken,
        }
    }
}
