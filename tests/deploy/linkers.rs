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
