//! Running other programs.

use std::{path::Path, process::Command};

use crate::common::{BINARY, Output};

pub const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");
/// What the dev-dependencies switch on. Without it, cargo would build half of the dependencies again.
pub const AS_BUILT: &str = "--features=bytes/serde,futures-util/channel,futures-util/io,hyper-util/server-auto,tokio/test-util,tokio-rustls/aws-lc-rs,zeroize/zeroize_derive";

#[track_caller]
pub fn run(command: &mut Command) -> String {
    Output::of(command, b"").ok()
}

/// `target/debug`, or wherever these tests were built.
pub fn built() -> &'static Path {
    Path::new(BINARY).parent().unwrap()
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(CHECKOUT);
    // Some build scripts watch the variables that cargo sets for a test, and would run again.
    for (name, _) in std::env::vars() {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs `meshjoin demo` in an empty folder, and with nothing in the environment.
#[track_caller]
pub fn assert_demo_runs(binary: &Path) {
    let elsewhere = tempfile::tempdir().unwrap();
    let mut demo = Command::new(binary);
    demo.arg("demo").current_dir(&elsewhere).env_clear().env("MESHJOIN_CONFIG", "/dev/null");
    let story = run(&mut demo);
    assert!(story.contains("All nodes are stopped"), "{story}");
}
