//! NVIDIA's device nodes without its driver: character devices that can be opened, through CUSE.
//!
//! This runs inside the guest. The layouts are those of `<linux/fuse.h>`.

use std::fs::{File, OpenOptions};
use std::io::{ErrorKind, Read, Write};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use rustix::io::Errno;

const MAJOR: u32 = 195;
const CONTROL_MINOR: u32 = 255;
/// This GPU's node keeps its openers asleep until there are `CROWD`, and then refuses every other one.
/// `tests/tests/tracker/opens.rs` has both numbers too.
const CROWDED_MINOR: u32 = 100;
const CROWD: usize = 24;

const FUSE_OPEN: u32 = 14;
const FUSE_RELEASE: u32 = 18;
const FUSE_INTERRUPT: u32 = 36;
const CUSE_INIT: u32 = 4096;
const MAX_TRANSFER: u32 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// How many GPUs, with minors from 0
    gpus: u8,
}

/// Serves `/dev/nvidiactl`, `/dev/crowded` and each GPU's node, until one of them fails.
pub fn run(args: Args) -> Result<()> {
    let (failed, failure) = mpsc::channel();
    let gpus = (0..u32::from(args.gpus)).map(|minor| (format!("nvidia{minor}"), minor));
    let others = [("nvidiactl", CONTROL_MINOR), ("crowded", CROWDED_MINOR)];
    for (name, minor) in gpus.chain(others.map(|(name, minor)| (name.to_owned(), minor))) {
        let failed = failed.clone();
        thread::spawn(move || {
            failed.send(serve(&name, minor).with_context(|| format!("can't serve /dev/{name}")))
        });
    }
    failure.recv()?
}

fn serve(name: &str, minor: u32) -> Result<()> {
    let mut cuse = OpenOptions::new()
        .read(true)
        .write(true)
        .open("/dev/cuse")?;
    let mut request = vec![0; 64 << 10];
    let mut asleep = Vec::new();
    loop {
        match cuse.read(&mut request) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        };
        let opcode = u32::from_ne_bytes(request[4..8].try_into()?);
        let unique = &request[8..16];
        match opcode {
            CUSE_INIT => {
                let mut words = [0; 18];
                words[..8].copy_from_slice(&[
                    7,
                    31,
                    0,
                    0,
                    MAX_TRANSFER,
                    MAX_TRANSFER,
                    MAJOR,
                    minor,
                ]);
                let mut body = words.map(u32::to_ne_bytes).concat();
                body.extend(format!("DEVNAME={name}\0").bytes());
                reply(&mut cuse, unique, 0, &body)?;
            }
            FUSE_OPEN if minor == CROWDED_MINOR => {
                asleep.push(unique.to_vec());
                if asleep.len() == CROWD {
                    for pair in std::mem::take(&mut asleep).chunks(2) {
                        reply(&mut cuse, &pair[0], 0, &[0; 16])?;
                        reply(&mut cuse, &pair[1], -Errno::IO.raw_os_error(), &[])?;
                    }
                }
            }
            FUSE_OPEN => reply(&mut cuse, unique, 0, &[0; 16])?,
            FUSE_RELEASE => reply(&mut cuse, unique, 0, &[])?,
            FUSE_INTERRUPT => {}
            _ => reply(&mut cuse, unique, -Errno::NOSYS.raw_os_error(), &[])?,
        }
    }
}

fn reply(cuse: &mut File, unique: &[u8], error: i32, body: &[u8]) -> Result<()> {
    let length = u32::try_from(16 + body.len())?;
    let message = [&length.to_ne_bytes(), &error.to_ne_bytes(), unique, body].concat();
    match cuse.write_all(&message) {
        // The caller was killed while it waited.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => Ok(result?),
    }
}
