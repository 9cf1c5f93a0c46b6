//! An organisation's own CA signs the root.

use std::{fs, process::Command};

use crate::common::{BINARY, Federation, Host, Output, Site, until};

const COMPANY: &str = "openssl req -x509 -newkey rsa:2048 -nodes -keyout company.key -out company.pem -subj /CN=Company -days 3650 -addext keyUsage=keyCertSign,cRLSign";

fn sh(site: &Site, host: &Host, script: &str) -> Output {
    let mut shell = Command::new("sh");
    shell
        .args(["-ec", &format!("meshjoin() {{ {BINARY} \"$@\"; }}\n{script}")])
        .current_dir(site.path(""));
    Output::of(
        shell.env("MESHJOIN_STATE_DIR", &host.state_dir).env("MESHJOIN_CONFIG", "/dev/null"),
        b"",
    )
}

fn steps_in_the_manual() -> &'static str {
    let (_, section) = include_str!("../../docs/certificates.md")
        .split_once("### Your organisation's CA")
        .unwrap();
    section.split("```").nth(1).unwrap().trim_start_matches("sh")
}

#[test]
#[ignore = "needs openssl and certtool"]
fn a_client_that_trusts_only_an_rsa_root_accepts_members_of_every_region() {
    let site = Site::new();
    let mesh = Federation::start(&site);
    let is_accepted = |host: &Host| {
        let script = "openssl verify -x509_strict -no-CApath -no-CAstore -CAfile company.pem -untrusted $0 $0; certtool --verify --load-ca-certificate company.pem --infile $0";
        sh(&site, host, &script.replace("$0", &host.cert_file("fullchain.pem"))).code == 0
    };
    sh(&site, &mesh.hq, COMPANY).ok();
    assert!(!is_accepted(&mesh.alice));
    sh(&site, &mesh.east, steps_in_the_manual()).fails(1, &["its global hq"]);
    sh(&site, &mesh.hq, steps_in_the_manual()).ok();
    for host in [&mesh.hq, &mesh.alice, &mesh.bob] {
        until("its chain leads to the company", || is_accepted(host));
    }

    let before = mesh.bob.certificates("cert.pem").remove(0);
    mesh.west.cli(&["ca", "rotate", "--now"]).ok();
    until("so does that from the next CA", || {
        mesh.bob.certificates("cert.pem")[0] != before && is_accepted(&mesh.bob)
    });
}

#[test]
#[ignore = "needs openssl"]
fn a_chain_that_would_not_work_is_named_and_changes_nothing() {
    let site = Site::new();
    let east = site.region("east");
    let run = |script: &str| sh(&site, &east, script);
    run(&format!("{COMPANY}; meshjoin root request >root.csr")).ok();
    let sign = |request: &str, flags: &str, extensions: &str| {
        format!(
            "echo '{extensions}' >extensions; openssl x509 -req -in {request} -CA company.pem -CAkey company.key -extfile extensions {flags} >chain.pem; cat company.pem >>chain.pem"
        )
    };
    let ca = "basicConstraints=critical,CA:TRUE\nsubjectKeyIdentifier=hash\n";
    let other = "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout other.key -subj /CN=Other >other.csr";
    let before = east.read_cert_file("fullchain.pem");
    for (make, words) in [
        ("echo hello >chain.pem".to_owned(), "1 to 64 certificates"),
        ("meshjoin root show >chain.pem".into(), "the root's own certificate"),
        (format!("{other}; {}", sign("other.csr", "", ca)), "\"CN=Other\" is for another key"),
        (sign("root.csr", "-days -1", ca), "expired at"),
        (sign("root.csr", "-subj /CN=Renamed", ca), "changed the subject to \"CN=Renamed\""),
        (sign("root.csr", "", "basicConstraints=CA:FALSE"), "is not a CA"),
        (sign("root.csr", "", "basicConstraints=CA:TRUE,pathlen:0"), "path length must be 1"),
        (
            sign("root.csr", "", "basicConstraints=CA:TRUE\nsubjectKeyIdentifier=0102"),
            "another subject key identifier",
        ),
        (
            sign("root.csr", "", &format!("{ca}nameConstraints=permitted;DNS:example.com")),
            "must permit the DNS names under east.mesh.internal",
        ),
        (
            format!(
                "{}; openssl x509 -in chain.pem >first.pem; mkdir twin; cd twin; {COMPANY}; cat ../first.pem company.pem >../chain.pem",
                sign("root.csr", "", ca)
            ),
            "is not signed by",
        ),
    ] {
        run(&make).ok();
        run("meshjoin root install chain.pem").fails(1, &[words]);
    }
    assert_eq!(east.read_cert_file("fullchain.pem"), before);

    // As Windows saves it, and upside down.
    run(&sign("root.csr", "-days 10", &format!("{ca}nameConstraints=permitted;DNS:mesh.internal")))
        .ok();
    let mut chain = pem::parse_many(fs::read(site.path("chain.pem")).unwrap()).unwrap();
    chain.reverse();
    east.cli(&[
        "root",
        "install",
        &site.file("chain.pem", format!("\u{feff}{}", pem::encode_many(&chain))),
    ])
    .ok();
    assert_eq!(east.certificates("fullchain.pem").len(), 3);
    east.wait_for_problem("root request");
}

#[test]
#[ignore = "needs openssl"]
fn a_chain_that_works_only_in_part_says_where_it_does_not() {
    let site = Site::new();
    let east = site.region("east");
    let run = |script: &str| sh(&site, &east, script).ok();
    run(&format!("{COMPANY}; meshjoin names allow example.com"));
    assert_eq!(run(steps_in_the_manual()).lines().count(), 1);
    assert!(run("meshjoin root install signed.pem").contains("lacks \"CN=Company\""));
    let created = run(
        "meshjoin names allow example.net; meshjoin service create shop --on c1 --dns a.example.com --dns a.example.net",
    );
    assert!(created.contains("`meshjoin root request`, with a.example.net."), "{created}");
    assert!(run("meshjoin root install signed.pem").contains("does not permit all of example.net"));
    run(
        "echo basicConstraints=CA:TRUE >wide; openssl x509 -req -in root.csr -extfile wide -CA company.pem -CAkey company.key -days 99 -out signed.pem",
    );
    assert!(run("meshjoin root install signed.pem").contains("can sign any site"));
    run("meshjoin ca rotate --now");
    east.wait_for_problem("has not signed the new one");
}
