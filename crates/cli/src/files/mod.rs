//! Where commands read their profile and write their result.

mod filters;
mod input;
pub mod outputs;
pub mod page;
mod reading;
pub mod result;
pub mod server;
mod writing;

pub use calor_load::{BINARY_CACHE, locator};
pub use calor_output::{folder_of, is_same_file};
pub use input::{Input, Loaded};
pub use reading::{DEFAULT_PROFILE, cannot_read, default_input, open, read, read_with};
#[cfg(target_os = "linux")]
pub use writing::finish;
pub use writing::{
    Sink, cannot_write, open_log, open_to_append, refuse_if_being_recorded, unless_pipe_closed,
};
