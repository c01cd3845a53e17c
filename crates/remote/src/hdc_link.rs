//! A device as a [`Link`]: hdc carries the files, and the device's hiperf runs the jobs.

use crate::hdc::new_path;
use crate::{Hdc, Interrupts, Job, Link, failure, hiperf};
use std::io;
use std::path::Path;

impl Link for Hdc {
    fn shell(&self, script: &str) -> io::Result<String> {
        self.run_script(script)
    }

    fn send(&self, local: &Path, remote: &str) -> io::Result<()> {
        self.send_file(local, remote)
    }

    fn fetch(&self, remote: &str, local: &Path) -> io::Result<()> {
        let local = std::path::absolute(local)?;
        self.expect(
            &["file".as_ref(), "recv".as_ref(), remote.as_ref(), local.as_os_str()],
            "FileTransfer finish",
        )
    }

    fn make_folder(&self) -> io::Result<String> {
        let folder = new_path();
        self.shell(&format!("mkdir {folder}")).map(|_| folder)
    }

    fn profiler(&self, _: Option<&Path>) -> io::Result<String> {
        match self.shell("command -v hiperf; true")?.trim() {
            "" => failure("the device has no hiperf"),
            _ => Ok("hiperf".into()),
        }
    }

    fn run(&self, job: &Job, interrupts: &Interrupts) -> io::Result<u8> {
        hiperf::run(self, job, interrupts)
    }
}
