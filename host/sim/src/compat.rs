//! Methods that an earlier release had under other names. A method cannot be added from `ebbtide`'s own `compat.rs`.

impl crate::World {
    #[deprecated(note = "renamed to `wake`")]
    pub fn stir(&mut self, server: usize) {
        self.wake(server);
    }
}
