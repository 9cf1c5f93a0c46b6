//! Release builds are linked with `deploy/hot-code.ld`, and the tests' own builds are not.

use std::{fs, process::Command};

use crate::deploy::tools::{CHECKOUT, run};

/// Rust's own linker, and GNU ld as on Arm. The time limit only ends a link that would hang.
#[test]
fn both_usual_linkers_take_the_list_of_hot_code() {
    let folder = tempfile::tempdir().unwrap();
    let (source, program) = (folder.path().join("hello.rs"), folder.path().join("hello"));
    fs::write(&source, r#"fn main() { println!("hello") }"#).unwrap();
    for linker in [None, Some("-Clink-arg=-fuse-ld=bfd")] {
        run(Command::new("timeout")
            .args(["300", "rustc", &format!("-Clink-arg=-T{CHECKOUT}/deploy/hot-code.ld")])
            .args(linker)
            .arg(&source)
            .arg("-o")
            .arg(&program));
        assert_eq!(run(&mut Command::new(&program)), "hello");
        assert!(run(Command::new("readelf").arg("-SW").arg(&program)).contains(".text.hot"));
    }
}

#[test]
fn a_linker_that_cannot_read_the_list_is_not_given_it() {
    let folder = tempfile::tempdir().unwrap();
    let (build, driver) = (folder.path().join("build"), folder.path().join("gcc"));
    run(Command::new("rustc")
        .args(["--edition=2024", &format!("{CHECKOUT}/build.rs"), "-o"])
        .arg(&build));
    for (version, flags, is_given) in [
        ("GNU ld (GNU Binutils) 2.40", "", true),
        ("Debian LLD 14.0.6 (compatible with GNU linkers)", "", true),
        ("GNU ld (GNU Binutils) 2.40", "-Clink-arg=-fuse-ld=mold", false),
        ("mold 1.10.1 (compatible with GNU ld)", "", false),
        ("GNU gold (GNU Binutils 2.40) 1.16", "", false),
    ] {
        // Written by another process, since a file that this one has open cannot be run.
        run(Command::new("sh")
            .args(["-c", r#"printf '#!/bin/sh\necho "%s"' "$0" >"$1"; chmod +x "$1""#, version])
            .arg(&driver));
        let said = run(Command::new(&build)
            .envs([("PROFILE", "release"), ("CARGO_ENCODED_RUSTFLAGS", flags)])
            .env("RUSTC_LINKER", &driver));
        assert_eq!(said.contains("rustc-link-arg-bins"), is_given, "{version} {flags}");
    }
}
