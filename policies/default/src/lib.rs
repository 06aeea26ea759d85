/// The bundled policy.
pub struct Bundled;

impl ebbtide_sdk::Policy for Bundled {
    type Settings = ();
}

ebbtide_sdk::export!(Bundled);
