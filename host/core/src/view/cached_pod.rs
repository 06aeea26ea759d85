//! A pod as it is held while its node drains.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Deref;
use std::sync::Arc;

use ebbtide_sdk::{Map, Pod};

use crate::packed::Packed;

/// Derefs to the pod **without labels and annotations**. Those are seldom needed, and as maps they would be most of a
/// storm's memory, so they are kept as text until [`CachedPod::whole`] asks for them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CachedPod {
    bare: Arc<Pod>,
    labels: Packed<Map>,
    annotations: Packed<Map>,
    fingerprint: u64,
}

impl From<Pod> for CachedPod {
    fn from(mut pod: Pod) -> Self {
        let [labels, annotations] =
            [&mut pod.labels, &mut pod.annotations].map(|map| Packed::new(&std::mem::take(map)));
        let fingerprint = BuildHasherDefault::<DefaultHasher>::new().hash_one((&labels, &annotations));
        Self { bare: Arc::new(pod), labels, annotations, fingerprint }
    }
}

impl CachedPod {
    /// Whether it is a copy of the other, and so cannot differ. It takes no look at either.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.bare, &other.bare)
    }

    /// Changes when its labels or annotations do.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    pub(crate) fn labels(&self) -> &Packed<Map> {
        &self.labels
    }

    /// The pod with its labels and annotations.
    pub fn whole(&self) -> Pod {
        Pod { labels: self.labels.unpack(), annotations: self.annotations.unpack(), ..Pod::clone(self) }
    }
}

impl Deref for CachedPod {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.bare
    }
}
