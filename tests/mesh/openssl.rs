//! The issued files in ordinary TLS software.

use std::{
    fs,
    process::{Child, Command, Stdio},
};

use meshjoin_proto::trust::{Issuer, Leaf};

use crate::common::{Federation, Host, Output, Site, until};

/// A program that is stopped with the test.
pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(self.0.id() as i32),
            nix::sys::signal::Signal::SIGTERM,
        );
        let _ = self.0.wait();
    }
}

/// A program on that host.
fn program(host: &Host, name: &str) -> Command {
    let mut words = host.wrapper.iter().map(String::as_str).chain([name]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(host.cert_file(""));
    command
}

pub fn verify(verifier: &Host, subject: &Host, with_crls: bool) -> Output {
    let mut command = program(verifier, "openssl");
    command.args(["verify", "-x509_strict", "-no-CApath", "-no-CAstore", "-CAfile", "bundle.pem"]);
    command.args(["-crl_check", "-CRLfile", "crl.pem"].iter().filter(|_| with_crls));
    Output::of(command.arg(subject.cert_file("cert.pem")), b"")
}

/// `s_client` against `s_server`, each with its own files. Returns the page that describes the session.
pub fn mutual_tls(client: &Host, server: &Host, address: &str) -> String {
    let own_files =
        ["-cert", "cert.pem", "-key", "key.pem", "-CAfile", "bundle.pem", "-verify_return_error"];
    let mut serve = program(server, "openssl");
    serve.args(["s_server", "-www", "-Verify", "1", "-accept", address]).args(own_files);
    let _server = Server(
        serve.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );
    let name = server.status()["certificate"]["dns_name"].as_str().unwrap().to_owned();
    crate::common::eventually("the server answers", || {
        let mut connect = program(client, "openssl");
        let output = Output::of(
            connect
                .args(["s_client", "-quiet", "-verify_hostname", &name, "-connect", address])
                .args(own_files),
            b"GET / HTTP/1.0\r\n\r\n",
        );
        (!output.stderr.contains("refused")).then(|| output.ok())
    })
}

#[test]
#[ignore = "needs openssl"]
fn agents_of_two_regions_do_mutual_tls_until_one_is_revoked() {
    let site = Site::new();
    let mut mesh = Federation::start(&site);
    assert!(
        mutual_tls(&mesh.alice, &mesh.bob, &format!("{}:8443", site.new_ip())).contains("CN=alice")
    );
    verify(&mesh.bob, &mesh.alice, true).ok();
    verify(&mesh.bob, &mesh.east, true).ok();
    mesh.hq.cli(&["revoke", "alice.east"]).ok();
    until("she is refused", || {
        verify(&mesh.bob, &mesh.alice, true).stderr.contains("certificate revoked")
    });
    mesh.east.crash_and_restart();
    mesh.hq.crash_and_restart();
    mesh.hq.wait_for_member("east", "online");
    verify(&mesh.bob, &mesh.alice, true).fails(2, &["certificate revoked"]);
}

#[test]
#[ignore = "needs openssl"]
fn agents_under_peered_globals_do_mutual_tls_from_their_files() {
    let site = Site::new();
    let hq = site.global("hq");
    let far = site.peer_of(&hq, "far");
    let (web, db) = (site.agent(&hq, "web").joined(), site.agent(&far, "db").joined());
    [&web, &db].into_iter().for_each(|it| it.wait_for_regions(&["far", "hq"]));
    assert!(mutual_tls(&web, &db, &format!("{}:8443", site.new_ip())).contains("CN=web"));
}

#[test]
#[ignore = "needs openssl"]
fn verification_never_fails_across_three_rollovers() {
    let site = Site::with(&["--certificate-lifetime", "6s", "--ca-lifetime", "24s"]);
    let mesh = Federation::start(&site);
    let issuer = |host: &Host| Leaf::read(host.certificates("cert.pem").remove(0)).unwrap().issuer;
    let mut checks = 0;
    for number in 1..=3 {
        until("the next CA signs", || {
            verify(&mesh.alice, &mesh.bob, true).ok();
            verify(&mesh.bob, &mesh.alice, true).ok();
            checks += 1;
            [&mesh.alice, &mesh.bob]
                .iter()
                .all(|it| matches!(issuer(it), Issuer::Ca(it) if it >= number))
        });
    }
    println!("{checks} checks each way");
}

#[test]
#[ignore = "needs openssl"]
fn in_direct_trust_verification_never_fails_across_renewals() {
    let site = Site::with(&["--certificate-lifetime", "8s", "--trust", "direct"]);
    let east = site.region("east");
    let agent = site.agent(&east, "web1").joined();
    let mut seen = std::collections::BTreeSet::new();
    until("both have renewed twice", || {
        verify(&agent, &east, false).ok();
        // The leaf is read first, as in a handshake, since it follows the controller's bundle.
        let copy = site.host("copy");
        fs::create_dir_all(copy.cert_file("")).unwrap();
        fs::copy(agent.cert_file("cert.pem"), copy.cert_file("cert.pem")).unwrap();
        verify(&east, &copy, false).ok();
        seen.extend([east.read_cert_file("cert.pem"), copy.read_cert_file("cert.pem")]);
        seen.len() >= 6
    });
}
