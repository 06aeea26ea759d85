//! The manual, held against the product: its links, its reference tables, and the commands, files and output that it shows.

mod guides;
mod page;
mod pages;
mod settings;
mod signals;
mod terminal;
mod worked_drain;

pub use page::Page;
pub use terminal::chart_files;
