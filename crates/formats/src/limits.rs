//! How much the readers take. Stacks are limited by the model itself.

/// The most bytes in an input, once it is unpacked.
pub const MAX_INPUT: u64 = 64 << 30;
/// The most bytes of JSON.
pub const MAX_JSON: u64 = 4 << 30;
/// The most bytes of an input that must be held whole, as pprof's must.
pub const MAX_WHOLE: u64 = 1 << 30;
/// The most bytes in a line of text or in one protobuf record.
pub const MAX_RECORD: usize = 64 << 20;
/// How many times gzip may expand an input. Profiles expand 5 to 100 times, and gzip can do 1,030.
pub const MAX_EXPANSION: u64 = 400;
/// Up to this many unpacked bytes, any expansion is allowed.
pub const FREE_EXPANSION: u64 = 256 << 20;
/// The most layers of gzip around an input.
pub const MAX_GZIP_LAYERS: usize = 3;
/// The most samples that are held one by one, and the most nodes in the tree of stacks.
pub const MAX_ROWS: usize = 100_000_000;
/// The most functions, threads, modules or other named things of one kind.
pub const MAX_NAMES: usize = 10_000_000;
/// The most events.
pub const MAX_EVENTS: usize = 4096;
