//! How the parts of a Drain are stored.

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Declares structs whose fields are in camelCase and may be missing. Those after `..` are left out at their defaults.
macro_rules! stored {
    ($($(#[$meta:meta])* pub struct $name:ident {
        $($(#[$always_meta:meta])* pub $always:ident: $always_type:ty,)*
        $(.. $($(#[$sparse_meta:meta])* pub $sparse:ident: $sparse_type:ty,)*)?
    })*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$meta])*
        pub struct $name {
            $($(#[$always_meta])* pub $always: $always_type,)*
            $($($(#[$sparse_meta])* #[serde(skip_serializing_if = "super::plain::is_default")] pub $sparse: $sparse_type,)*)?
        }
    )*};
}
pub(super) use stored;
