//! The library's own threads.
use super::{Flag, asynchronous_signals, local};
pub(crate) fn spawn(
    name: &'static std::ffi::CStr,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<()> {
    let _in_library = Flag::raise(&local().is_in_library);
    let mask = asynchronous_signals().thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_SETMASK)?;
    let started = std::thread::Builder::new().name(name.to_string_lossy().into()).spawn(|| {
        local().is_in_library.set(true);
        work();
    });
    mask.thread_set_mask()?;
    started.map(drop)
}
