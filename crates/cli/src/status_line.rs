//! A live line on the terminal that the recorded command is writing to as well.
//!
//! The line takes the bottom row, and the rows above are made the scrolling region, so the command's
//! output and prompts are never drawn over.
#![allow(unsafe_code)]

use nix::libc;
use nix::unistd::{getpgrp, tcgetpgrp};
use std::io::{self, IsTerminal, Write};

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const ERASE_ROW: &str = "\x1b[2K";

#[derive(Default)]
pub struct StatusLine {
    /// The terminal's height when the line was last drawn. 0 if it has none, and the line is drawn in place.
    drawn: Option<u16>,
}

impl StatusLine {
    pub fn show(&mut self, text: &str) {
        let in_background = tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp());
        if !io::stderr().is_terminal()
            || in_background
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb")
        {
            return;
        }
        let (rows, columns) = size();
        if rows < 3 {
            self.drawn = Some(0);
            return put(&format!("\r{ERASE_ROW}{text}\r"));
        }
        if self.drawn.replace(rows) != Some(rows) {
            // Down a row and up again, which scrolls if the cursor was on the last.
            put(&format!("\x1bD{SAVE_CURSOR}\x1b[1;{}r{RESTORE_CURSOR}\x1b[A", rows - 1));
        }
        let text: String = text.chars().take(usize::from(columns).saturating_sub(1)).collect();
        put(&format!("{SAVE_CURSOR}\x1b[{rows};1H{ERASE_ROW}{text}{RESTORE_CURSOR}"));
    }

    pub fn clear(&mut self) {
        match self.drawn.take() {
            None => {}
            Some(0) => put(&format!("\r{ERASE_ROW}")),
            Some(rows) => put(&format!("{SAVE_CURSOR}\x1b[r\x1b[{rows};1H{ERASE_ROW}{RESTORE_CURSOR}")),
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}

fn put(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

/// Rows and columns, or zeros.
fn size() -> (u16, u16) {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `winsize`.
    unsafe { libc::ioctl(libc::STDERR_FILENO, libc::TIOCGWINSZ, &mut size) };
    (size.ws_row, size.ws_col)
}
