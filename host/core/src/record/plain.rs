//! A stored Drain leaves out every field that has its default.

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
