//! `cargo install`, from a git URL and from a source archive, and `cargo package`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::deploy::tools::{AS_BUILT, CHECKOUT, assert_demo_runs, built, cargo, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A target directory with the dependencies that are already built, and nothing of meshjoin.
/// In the shared one, cargo would take the checkout's build for that of the package.
fn target_with_dependencies(parent: &Path) -> PathBuf {
    let target = parent.join("target");
    for folder in ["deps", "build", ".fingerprint"] {
        let copy = target.join("debug").join(folder);
        fs::create_dir_all(&copy).unwrap();
        let is_wanted = |path: &PathBuf| {
            let name = path.file_name().unwrap().to_str().unwrap();
            !name.contains("meshjoin") && (folder != "deps" || name.starts_with("lib"))
        };
        let paths = fs::read_dir(built().join(folder)).unwrap().map(|it| it.unwrap().path());
        // Cargo replaces a library that it builds again, but writes its other files in place.
        let mode = if folder == "deps" { "-alt" } else { "-at" };
        run(Command::new("cp").arg(mode).arg(copy).args(paths.filter(is_wanted)));
    }
    target
}

/// The same sources, dependencies and features give the same program, so it is compiled once.
#[test]
#[ignore = "needs a git checkout and tar, and time to compile the crate again"]
fn a_git_url_installs_and_an_archive_and_the_packages_hold_the_same_program() {
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (root, target) = (scratch.path().join("root"), target_with_dependencies(scratch.path()));
    let mut install = cargo();
    install.args([
        "install",
        "--debug",
        "--locked",
        AS_BUILT,
        "--git",
        &format!("file://{CHECKOUT}"),
        "meshjoin",
    ]);
    run(install
        .env("CARGO_INCREMENTAL", "0")
        .arg("--target-dir")
        .arg(&target)
        .arg("--root")
        .arg(&root));
    assert_demo_runs(&root.join("bin/meshjoin"));

    // Outside the checkout, or cargo would take it for a part of that workspace.
    let elsewhere = tempfile::tempdir().unwrap();
    run(cargo()
        .args([
            "package",
            "--workspace",
            "--locked",
            "--no-verify",
            "--allow-dirty",
            "--target-dir",
        ])
        .arg(elsewhere.path()));
    let (checkout, sources) = (Path::new(CHECKOUT), sources_read(&target));
    assert!(
        ["src/main.rs", "crates/proto/src/lib.rs"]
            .iter()
            .all(|it| sources.iter().any(|source| source == it))
    );
    for part in ["", "proto", "agent", "controller", "nats"] {
        let (name, folder) = match part {
            "" => (format!("meshjoin-{VERSION}"), String::new()),
            _ => (format!("meshjoin-{part}-{VERSION}"), format!("crates/{part}/")),
        };
        run(Command::new("tar")
            .current_dir(&elsewhere)
            .args(["xzf", &format!("package/{name}.crate")]));
        for source in sources
            .iter()
            .filter_map(|it| it.strip_prefix(&folder))
            .filter(|it| it.starts_with("src/"))
        {
            let packaged = fs::read(elsewhere.path().join(&name).join(source));
            assert!(
                packaged.ok() == fs::read(checkout.join(&folder).join(source)).ok(),
                "{name}: {source}"
            );
        }
    }

    run(Command::new("git")
        .current_dir(CHECKOUT)
        .args(["archive", "--prefix=archive/", "HEAD", "-o"])
        .arg(elsewhere.path().join("source.tar")));
    run(Command::new("tar").current_dir(&elsewhere).args(["xf", "source.tar"]));
    assert_eq!(what_is_built(&elsewhere.path().join("archive")), what_is_built(checkout));
}

/// The files that rustc says it has read for meshjoin.
fn sources_read(target: &Path) -> Vec<String> {
    let paths = fs::read_dir(target.join("debug/deps")).unwrap().map(|it| it.unwrap().path());
    let lists: String = paths
        .filter(|it| it.extension().is_some_and(|it| it == "d"))
        .map(|it| fs::read_to_string(it).unwrap())
        .collect();
    lists.lines().filter_map(|it| it.strip_suffix(':')).map(String::from).collect()
}

/// The programs of a manifest, and every dependency with its features by the lock file.
fn what_is_built(folder: &Path) -> (Vec<Value>, String) {
    let ask = |words: &str| run(cargo().current_dir(folder).args(words.split(' ')));
    let metadata: Value = ask("metadata --locked --no-deps --format-version=1").parse().unwrap();
    let package =
        metadata["packages"].as_array().unwrap().iter().find(|it| it["name"] == "meshjoin");
    let programs =
        package.unwrap()["targets"].as_array().unwrap().iter().filter(|it| it["kind"][0] == "bin");
    let tree = ask("tree --offline --locked --edges=normal,build --format={p}{f}");
    (programs.map(|it| it["name"].clone()).collect(), tree.replace(folder.to_str().unwrap(), ""))
}
