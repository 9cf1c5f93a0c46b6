//! Exhaustive searches of two small models, with spin. See `docs/faults.md`.

use std::{path::Path, process::Command};

use crate::common::Output;

/// What a search of one variant of a model has printed.
fn search(model: &str, definitions: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let run = |command: &mut Command| Output::of(command.current_dir(&folder), b"").ok();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/models/{model}.pml"));
    // A search for a counterexample ends too soon for optimising to pay.
    let level = if definitions.is_empty() { "-O1" } else { "-O0" };
    let definitions = definitions.iter().map(|it| format!("-D{it}"));
    run(Command::new("spin").args(definitions).arg("-a").arg(source));
    run(Command::new("cc").args(["-w", level, "-DSAFETY", "-DNOFAIR", "-o", "pan", "pan.c"]));
    // With -E a party may wait for ever, since the attacker can drop any message.
    run(Command::new(folder.path().join("pan")).args(["-E", "-n", "-w20", "-m100000"]))
}

#[track_caller]
fn assert_holds(model: &str) {
    let report = search(model, &[]);
    println!("{report}");
    assert!(report.contains("errors: 0\n"), "{model} breaks a property");
    for words in ["Search not completed", "max search depth too small", "out of memory"] {
        assert!(!report.contains(words), "the search of {model} was cut short");
    }
}

/// Only `property` is checked, so that no other can be the one that fails.
#[track_caller]
fn assert_refuted(model: &str, flaw: Option<&str>, property: &str) {
    let only = format!("PROPERTY={property}");
    let report = search(model, &Vec::from_iter(flaw.into_iter().chain([only.as_str()])));
    // A bad array index is reported as an assertion too.
    let is_refuted = report.contains("assertion violated") && !report.contains("invalid array");
    assert!(is_refuted, "{property} holds in {model}, with the flaw {flaw:?}:\n{report}");
}

#[test]
#[ignore = "needs spin and a C compiler"]
fn the_secret_proof_holds_and_lets_a_node_join() {
    assert_holds("secret_proof");
    assert_refuted("secret_proof", None, "nobody_joins");
}

#[test]
#[ignore = "needs spin and a C compiler"]
fn each_flaw_planted_in_the_secret_proof_is_found() {
    for (flaw, property) in [
        ("NO_EXPORTER", "no_stranger_is_admitted"),
        ("NO_DIRECTION", "no_stranger_is_parent"),
        ("NO_PURPOSE", "a_key_seals_once"),
        ("NO_PIN_CHECK", "a_pin_beats_the_secret"),
    ] {
        assert_refuted("secret_proof", Some(flaw), property);
    }
}

#[test]
#[ignore = "needs spin and a C compiler"]
fn the_succession_holds_and_lets_a_region_recover() {
    assert_holds("succession");
    for denial in ["no_node_is_won_back", "no_claim_ever_counts", "no_pin_outlasts_a_restore"] {
        assert_refuted("succession", None, denial);
    }
}

#[test]
#[ignore = "needs spin and a C compiler"]
fn each_flaw_planted_in_the_succession_is_found() {
    for (flaw, property) in [
        ("NO_RECOVERY_KEY_CHECK", "another_key_waits"),
        ("CLAIM_COUNTS_AT_ONCE", "another_key_waits"),
        ("DATES_ARE_BELIEVED", "the_operator_wins"),
        ("CLAIM_OUTLASTS_RESTORE", "no_step_back"),
        ("NO_BACKING_CHECK", "a_pin_needs_backing"),
    ] {
        assert_refuted("succession", Some(flaw), property);
    }
}
