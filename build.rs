//! Has the linker keep the code that an idle agent runs together. The kernel maps 64 KiB around
//! each function that is called, so otherwise nearly the whole binary becomes resident.

use std::env;

const SCRIPT: &str = "deploy/hot-code.ld";

fn main() {
    let variable = |name| env::var(name).unwrap_or_default();
    let (linker, flags) = (variable("RUSTC_LINKER"), variable("CARGO_ENCODED_RUSTFLAGS"));
    // GNU ld and Rust's own lld read such a script. Others, such as mold and gold, do not.
    let has_usual_linker = (linker.is_empty() || linker.ends_with("gcc"))
        && !["fuse-ld", "ld-path", "linker"].iter().any(|it| flags.contains(it));
    println!("cargo::rerun-if-changed={SCRIPT}");
    if has_usual_linker && variable("PROFILE") == "release" {
        println!("cargo::rustc-link-arg-bins=-T{}/{SCRIPT}", variable("CARGO_MANIFEST_DIR"));
    }
}
