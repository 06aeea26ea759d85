//! Marks on a Node, one by one.

use ebbtide_sdk::{Marks, Node, Taint};

/// Makes controllers take a node out of their load balancers.
pub const EXCLUDE_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Makes Kubernetes force a dead node's pods and volumes off it.
pub const OUT_OF_SERVICE_TAINT: &str = "node.kubernetes.io/out-of-service";

/// One mark.
#[derive(Clone, Debug, PartialEq)]
pub enum Mark {
    Cordon,
    Label(String, String),
    Annotation(String, String),
    Taint(String, Taint),
}

impl Mark {
    pub(crate) fn all(marks: &Marks) -> Vec<Self> {
        let labels = marks.labels.iter().map(|(key, value)| Self::Label(key.clone(), value.clone()));
        let annotations = marks.annotations.iter().map(|(key, value)| Self::Annotation(key.clone(), value.clone()));
        let taints = marks.taints.iter().map(|(key, taint)| Self::Taint(key.clone(), taint.clone()));
        marks.cordon.then_some(Self::Cordon).into_iter().chain(labels).chain(annotations).chain(taints).collect()
    }

    /// What [`Effect::Mark`](crate::drain::Effect::Mark) does to a Node.
    pub fn patch(node: &mut Node, add: &[Self], remove: &[Self]) {
        let (labels, annotations, taints) = (node.labels.clone(), node.annotations.clone(), node.taints.clone());
        let mut marks = Marks { cordon: node.cordoned, labels, annotations, taints };
        remove.iter().for_each(|mark| mark.clone().set(&mut marks, false));
        add.iter().for_each(|mark| mark.clone().set(&mut marks, true));
        Marks { cordon: node.cordoned, labels: node.labels, annotations: node.annotations, taints: node.taints } =
            marks;
    }

    /// Adds it to a set of marks, or takes it out.
    pub fn set(self, marks: &mut Marks, present: bool) {
        fn set<V>(map: &mut std::collections::BTreeMap<String, V>, key: String, value: V, present: bool) {
            let _ = if present { map.insert(key, value) } else { map.remove(&key) };
        }
        match self {
            Self::Cordon => marks.cordon = present,
            Self::Label(key, value) => set(&mut marks.labels, key, value, present),
            Self::Annotation(key, value) => set(&mut marks.annotations, key, value, present),
            Self::Taint(key, taint) => set(&mut marks.taints, key, taint, present),
        }
    }
}
