//! Rosters, in YAML and JSON.

#![no_main]

use libfuzzer_sys::fuzz_target;
use meshjoin_agent::discovery::sources::roster::{Roster, parse};
use meshjoin_fuzz::plant;
use meshjoin_proto::identity::ExpectedIdentity;

const SEEDS: [&str; 6] = [
    "nodes: []\n",
    "nodes:\n  - id: a\n    addr: 192.0.2.1:7 # first form\n  - node_id: '[2001:db8::1]:7'\n",
    "---\nnodes:\n- node_id: c1\n  host: c1.example\n  identity:\n    kind: ip\n    value: ::1\n",
    "base: &b {addr: !!str a.example}\nnodes:\n- {<<: *b, id: 1}\n- id: |\n    b\n  addr: b:1\n",
    r#"{"nodes":[{"node_id":"c1.east","host":"c1:7","identity":{"kind":"dns","value":"c1.a"}}]}"#,
    r#"{"nodes":[{"node_id":"c\u0031","identity":{"kind":"spiffe","value":"spiffe://a/b"}}]}"#,
];

fuzz_target!(init: plant("rosters", SEEDS.map(Vec::from)), |bytes: &[u8]| {
    match parse(bytes) {
        Ok(roster) => check(&roster),
        Err(error) => {
            let message = error.to_string();
            assert!(!message.contains(char::is_control), "the message can forge a log line");
            let lines = bytes.iter().filter(|it| b"\r\n".contains(it)).count() as u64 + 1;
            assert!(error.line.is_none_or(|it| (1..=lines + 1).contains(&it)), "{message}");
        }
    }
});

/// Written out again, it is the same roster.
fn check(roster: &Roster) {
    let mut entries = Vec::new();
    for (id, candidate) in roster {
        assert!(!id.is_empty() && !id.contains(char::is_control));
        assert!(candidate.address.port() != 0 && candidate.sighting.is_none());
        let identity = described(&candidate.identity).map(|(kind, value)| {
            format!(", identity: {{kind: {kind}, value: {}}}", quoted(&value))
        });
        let (id, host) = (quoted(id), quoted(&candidate.address.to_string()));
        entries.push(format!("{{node_id: {id}, host: {host}{}}}", identity.unwrap_or_default()));
    }
    // Lower case can be longer than what was written, and so pass the limit on an id.
    if roster.keys().any(|id| id.len() > 260) {
        return;
    }
    let again = parse(format!("nodes: [{}]", entries.join(", ")).as_bytes()).unwrap();
    assert!(again.keys().eq(roster.keys()));
    for (new, old) in again.values().zip(roster.values()) {
        assert_eq!(new.address, old.address);
        assert_eq!(described(&new.identity), described(&old.identity));
    }
}

fn described(identity: &Option<ExpectedIdentity>) -> Option<(&'static str, String)> {
    Some(match identity.as_ref()? {
        ExpectedIdentity::Dns(name) => ("dns", name.to_string()),
        ExpectedIdentity::Ip(ip) => ("ip", ip.to_string()),
        // A control character at its end has become a space.
        ExpectedIdentity::Spiffe(id) => ("spiffe", id.as_str().trim_end().into()),
    })
}

fn quoted(text: &str) -> String {
    let escape = |c: char| match c.is_ascii_alphanumeric() {
        true => c.to_string(),
        false => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
