//! A pod as it is held while its node drains.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Deref;
use std::sync::Arc;

use ebbtide_sdk::{Map, Pod};

/// Derefs to the pod **without labels and annotations**. Those are seldom needed, and as maps they would be most of a
/// storm's memory, so they are kept as text until [`CachedPod::whole`] asks for them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CachedPod {
    bare: Arc<Pod>,
    packed: Arc<str>,
    fingerprint: u64,
}

impl From<Pod> for CachedPod {
    fn from(mut pod: Pod) -> Self {
        let maps = (std::mem::take(&mut pod.labels), std::mem::take(&mut pod.annotations));
        // Copied, since a text that is shrunk in place leaves a hole in the heap.
        let packed: Arc<str> = serde_json::to_string(&maps).unwrap_or_default().as_str().into();
        Self { bare: Arc::new(pod), fingerprint: BuildHasherDefault::<DefaultHasher>::new().hash_one(&packed), packed }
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

    /// The pod with its labels and annotations.
    pub fn whole(&self) -> Pod {
        let (labels, annotations): (Map, Map) = serde_json::from_str(&self.packed).unwrap_or_default();
        Pod { labels, annotations, ..Pod::clone(self) }
    }
}

impl Deref for CachedPod {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.bare
    }
}
