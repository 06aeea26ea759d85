//! `ebbtide let-go` and `ebbtide extend`, which speak of the round that the stored Drain is in.

use ebbtide_core::record::{Extension, LetGo};
use ebbtide_sdk::Duration;

use super::World;

const BY: &str = "an operator";

impl World {
    pub(super) fn let_go(&mut self, server: usize, table: Option<usize>, run: Option<String>) {
        let pod = self.servers[server].pods.values().find(|pod| Some(self.table_of(&pod.uid)) == table);
        let (pod, key) = (pod.map(|pod| pod.key()), self.number().to_string());
        let is_possible = !self.blind && (pod.is_some() || run.is_some());
        if let Some((spec, status)) = self.servers[server].drain.as_mut().filter(|_| is_possible) {
            spec.let_go.insert(key, LetGo { by: BY.into(), round: status.round, pod, run });
            self.wake(server);
        }
    }

    pub(super) fn extend(&mut self, server: usize, time: Duration) {
        let key = self.number().to_string();
        if let Some((spec, status)) = self.servers[server].drain.as_mut().filter(|_| !self.blind) {
            spec.extend.insert(key, Extension { by: BY.into(), round: status.round, time });
            self.wake(server);
        }
    }
}
