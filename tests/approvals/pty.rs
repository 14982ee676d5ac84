//! A command on a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::support::eventually;

pub struct Terminal {
    keys: File,
    screen: Arc<Mutex<Vec<u8>>>,
    /// How much of the screen has been matched.
    read: usize,
    child: Child,
}

impl Terminal {
    pub fn run(mut command: Command) -> Self {
        let keys = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap());
        fcntl_setfd(&keys, FdFlags::CLOEXEC).and(grantpt(&keys)).and(unlockpt(&keys)).unwrap();
        let path = ptsname(&keys, []).unwrap().into_string().unwrap();
        let end = || {
            File::options()
                .read(true)
                .write(true)
                .custom_flags(OFlags::NOCTTY.bits() as i32)
                .open(&path)
                .unwrap()
        };
        let child = command.env("NO_COLOR", "1").stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let screen = Arc::new(Mutex::new(Vec::new()));
        let (mut output, written) = (keys.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk) {
                written.lock().unwrap().extend(&chunk[..length]);
            }
        });
        Self { keys, screen, read: 0, child }
    }

    /// Waits for a regular expression to appear, after whatever was last waited for.
    #[track_caller]
    pub fn expect(&mut self, pattern: &str) -> String {
        let regex = regex::bytes::Regex::new(pattern).unwrap();
        let (end, text) = eventually(pattern, || {
            let screen = self.screen.lock().unwrap();
            let found = regex.find_at(&screen, self.read)?;
            Some((found.end(), String::from_utf8_lossy(found.as_bytes()).into_owned()))
        });
        self.read = end;
        text
    }

    pub fn resize(&self, ws_col: u16, ws_row: u16) {
        tcsetwinsize(&self.keys, Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    pub fn press(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn answer(&mut self, question: &str, line: &str) {
        self.expect(question);
        self.press(&format!("{line}\n"));
    }

    pub fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned()
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        eventually("the command ends", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.screen());
        }
    }
}
