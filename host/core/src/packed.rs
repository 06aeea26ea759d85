//! Values that are kept by the thousand and seldom read.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A value as its JSON. A map of labels takes a third of the memory that way, and its copies take none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Packed<T> {
    /// `None` for the default.
    text: Option<Arc<str>>,
    of: PhantomData<T>,
}

impl<T: Serialize + DeserializeOwned + Default + PartialEq> Packed<T> {
    pub fn new(value: &T) -> Self {
        // Copied, since a text that is shrunk in place leaves a hole in the heap.
        let text = (*value != T::default()).then(|| serde_json::to_string(value).unwrap_or_default().as_str().into());
        Self { text, of: PhantomData }
    }

    pub fn unpack(&self) -> T {
        self.text.as_ref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}

/// Keeps one copy of each value that many have, as a node group's nodes have their labels.
#[derive(Default)]
pub struct Pool(HashSet<Arc<str>>);

impl Pool {
    pub fn share<T>(&mut self, packed: &mut Packed<T>) {
        let Some(text) = &mut packed.text else { return };
        if let Some(known) = self.0.get(text) {
            return text.clone_from(known);
        }
        if self.0.len() == self.0.capacity() {
            self.0.retain(|known| Arc::strong_count(known) > 1);
            self.0.reserve(self.0.len());
        }
        self.0.insert(text.clone());
    }
}

impl<T: Serialize + DeserializeOwned + Default + PartialEq> Serialize for Packed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.unpack().serialize(serializer)
    }
}

impl<'de, T: Serialize + DeserializeOwned + Default + PartialEq> Deserialize<'de> for Packed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(|value| Self::new(&value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_has_one_copy_of_each_value_and_forgets_those_that_are_not_in_use() {
        let mut pool = Pool::default();
        let mut shared = |value: &str| {
            let mut packed = Packed::new(&value.to_owned());
            pool.share(&mut packed);
            packed
        };
        let one = shared("a");
        (0..1_000).for_each(|number| drop(shared(&number.to_string())));
        let [same, other] = ["a", "b"].map(shared);

        assert_eq!([&one, &same, &other].map(Packed::unpack), ["a", "a", "b"]);
        assert!(Arc::ptr_eq(&one.text.unwrap(), &same.text.unwrap()));
        assert!(pool.0.len() < 20, "{}", pool.0.len());
    }
}
