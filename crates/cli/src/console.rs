//! Where a recording's or a count's messages go.

use calor_profile::printable;
use std::io::{self, Write};

#[derive(Clone)]
pub enum Console {
    /// Standard error.
    Stderr,
    /// Nowhere.
    Silent,
    /// From a service in the background to the next client.
    #[cfg(target_os = "linux")]
    Background(calor_record::daemon::Mailbox),
}

impl Console {
    /// Says one line.
    pub fn say(&self, message: &str) {
        self.put(format!("calor: {}\n", printable(message)).as_bytes());
    }

    /// If standard error is closed, there is no one to tell.
    pub fn put(&self, text: &[u8]) {
        match self {
            Self::Stderr => io::stderr().write_all(text).unwrap_or_default(),
            Self::Silent => {}
            #[cfg(target_os = "linux")]
            Self::Background(mailbox) => mailbox.add_text(text),
        }
    }

    /// Lets `--control prepare` return.
    pub fn ready(&self) {
        #[cfg(target_os = "linux")]
        if let Self::Background(mailbox) = self {
            mailbox.ready();
        }
    }
}

impl Write for Console {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Self::Stderr = self {
            return io::stderr().write(bytes);
        }
        self.put(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
