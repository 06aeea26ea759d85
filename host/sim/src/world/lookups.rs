//! What policies look up: the scenario's objects, and the modelled pods.

use ebbtide_core::drain::Answer;
use ebbtide_core::lookup;
use ebbtide_sdk::{Map, Object, Query};
use serde_json::{Value, json};

use super::{Event, World};

impl World {
    pub(super) fn plan_objects(&mut self) {
        let times = self.scenario.object.iter().flat_map(|object| [object.from].into_iter().chain(object.until));
        let reads = self.scenario.fault.iter().filter(|fault| fault.read.is_some());
        let times = times.chain(reads.flat_map(|fault| [fault.at, fault.at + fault.lasts]));
        for time in std::collections::BTreeSet::from_iter(times) {
            self.after(time, Event::Objects);
        }
    }

    pub(super) fn objects_changed(&mut self) {
        (0..self.servers.len()).for_each(|server| self.wake(server));
    }

    pub(super) fn answer(&self, query: &Query) -> Option<Answer> {
        self.policies.look_up(query).or_else(|| {
            let clock = self.now - self.scenario.start;
            let fits = |namespace: &str, name: &str, labels: &Map| {
                (query.namespace.is_empty() || query.namespace == namespace)
                    && (query.name.is_empty() || query.name == name)
                    && query.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            };
            let written = self.scenario.object.iter().filter(|it| {
                let exists = it.from <= clock && it.until.is_none_or(|until| clock < until);
                exists && it.kind == query.kind && fits(&it.namespace, &it.name, &it.labels)
            });
            let mut found: Vec<Value> =
                written.map(|it| object(&it.namespace, &it.name, &it.labels, json!(it.fields))).collect();
            if query.kind == "pods" {
                found.extend(self.all_pods().filter(|(spec, name, ..)| fits(&spec.namespace, name, &spec.labels)).map(
                    |(spec, name, node, ready)| {
                        let conditions = [json!({"type": "Ready", "status": if ready { "True" } else { "False" }})];
                        let fields = json!({"spec": {"nodeName": node}, "status": {"conditions": conditions}});
                        object(&spec.namespace, name, &spec.labels, fields)
                    },
                ));
            }
            let mut objects: Vec<Object> = found.iter().map(|object| lookup::project(query, object)).collect();
            objects.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
            Some(lookup::check_size(objects.len(), objects.iter().map(lookup::size).sum()).map(|()| objects.into()))
        })
    }
}

fn object(namespace: &str, name: &str, labels: &Map, mut fields: Value) -> Value {
    json_patch::merge(&mut fields, &json!({"metadata": {"namespace": namespace, "name": name, "labels": labels}}));
    fields
}
