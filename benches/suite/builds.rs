//! The programs that are measured, built by the manual's own commands. The one that `cargo bench`
//! builds has the features of the tests' dependencies too.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

pub fn full() -> PathBuf {
    build("BENCH_FULL", "--release", "measured", "release/meshjoin")
}

pub fn agent() -> PathBuf {
    build(
        "BENCH_AGENT",
        "--profile small --no-default-features --features cli",
        "measured",
        "small/meshjoin",
    )
}

pub fn without_workload() -> PathBuf {
    build(
        "BENCH_NO_WORKLOAD",
        "--release --no-default-features --features cli,controller,dns,http,nats,pkcs12,postgres,rosters",
        "measured",
        "release/meshjoin",
    )
}

/// It shares the benchmark's own profile and dependencies.
pub fn bare_client() -> PathBuf {
    build(
        "BENCH_BARE",
        "--profile bench --example bare_client",
        "..",
        "release/examples/bare_client",
    )
}

/// The variable may name one that is built already.
fn build(variable: &str, flags: &str, target: &str, program: &str) -> PathBuf {
    std::env::var_os(variable).map(PathBuf::from).unwrap_or_else(|| {
        let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join(target);
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .current_dir(env!("CARGO_MANIFEST_DIR"))
            .args(["build", "--locked"])
            .args(flags.split(' '));
        assert!(cargo.arg("--target-dir").arg(&target).status().unwrap().success());
        // The next build may take its place.
        let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(variable.to_lowercase());
        std::fs::copy(target.join(program), &kept).unwrap();
        kept
    })
}
