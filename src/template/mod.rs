//! What outputs make of a message: bodies, lines, headers and URLs, and the names of files and indices.

mod dated;
mod jinja;

pub use dated::{Dated, Namer, push_plain};
pub use jinja::{Extras, Jinja, URL_RESERVED};
