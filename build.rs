//! Has the linker keep the code that an idle agent runs together. The kernel maps 64 KiB around
//! each function that is called, so otherwise nearly the whole binary becomes resident.

use std::{env, process::Command};

const SCRIPT: &str = "deploy/hot-code.ld";

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// GNU ld and lld do. Others, such as mold and gold, would fail the build.
fn linker_reads_scripts() -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    let driver = env::var("RUSTC_LINKER").unwrap_or("cc".into());
    !["fuse-ld", "ld-path", "linker"].iter().any(|it| flags.contains(it))
        && Command::new(driver).arg("-Wl,--version").output().is_ok_and(|it| {
            let version = String::from_utf8_lossy(&it.stdout);
            version.starts_with("GNU ld ") || version.contains("LLD ")
        })
}

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    // `mold -run` takes the linker's place with this.
    println!("cargo::rerun-if-env-changed=LD_PRELOAD");
    if variable("PROFILE") == "release" && linker_reads_scripts() {
        println!("cargo::rustc-link-arg-bins=-T{}/{SCRIPT}", variable("CARGO_MANIFEST_DIR"));
    }
}
