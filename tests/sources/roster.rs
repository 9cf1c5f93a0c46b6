//! Reading rosters.

use meshjoin::Candidate;
use meshjoin_agent::discovery::sources::roster::{MAX_BYTES, MAX_ENTRIES, parse};
use proptest::{prelude::*, test_runner::RngSeed};

const YAML: &str = include_str!("fixtures/roster.yml");
const JSON: &str = include_str!("fixtures/roster.json");

fn read(text: impl AsRef<[u8]>) -> Vec<String> {
    let roster = parse(text.as_ref()).unwrap_or_else(|error| panic!("{error}"));
    let line = |(id, it): (String, Candidate)| match it.identity {
        Some(identity) => format!("{id} {} {identity}", it.address),
        None => format!("{id} {}", it.address),
    };
    roster.into_iter().map(line).collect()
}

#[track_caller]
fn refused(text: impl AsRef<[u8]>, words: &str) -> Option<u64> {
    let error = parse(text.as_ref()).map(|it| it.len()).unwrap_err();
    assert!(error.fault.as_str().contains(words), "expected `{words}`, got: {error}");
    error.line
}

#[test]
fn both_formats_and_both_forms_read_alike() {
    let expected = [
        "7 [::1]:4300",
        "gate1 127.0.0.21:32005 dns gate1.north.mesh.internal",
        "gate2 127.0.0.22:4100 spiffe spiffe://south.mesh.internal/controller/gate2",
        "localhost:4200 localhost:4200 ip 127.0.0.1",
    ];
    assert_eq!(read(YAML), expected);
    assert_eq!(read(JSON), expected);
}

#[test]
fn untidy_files_read_like_clean_ones() {
    for clean in [YAML, JSON] {
        for untidy in [
            format!("\u{feff}{clean}"),
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "  # note\n"),
            clean.replace('\n', &format!("\n{}", "# note\n".repeat(200))),
            format!("---\n{clean}\n\n"),
            clean.replace('\n', "\n  // note\n"),
            clean.trim_end().into(),
            clean.to_uppercase(),
        ] {
            assert_eq!(read(&untidy), read(clean), "{untidy}");
        }
    }
    assert_eq!(read(JSON.replace("  ", "\t")), read(JSON));
    assert_eq!(read(JSON.replace([' ', '\n'], "")), read(JSON));
    assert_eq!(read(JSON.replace('/', r"\/")), read(JSON));
}

#[test]
fn an_id_is_read_as_it_is_spelled() {
    for id in ["7", "007", "1.10", "1e3", "0x1f", "no", "true", "123456789012345678901234567890"] {
        assert_eq!(read(format!("nodes:\n- id: {id}\n  addr: a")), [format!("{id} a:32005")]);
    }
}

#[test]
fn fields_of_other_tools_are_skipped() {
    let json = r#"{"v": 1e999, "//": "note", "nodes": [
        {"id": "a", "addr": "a:1", "host": "rack 4", "kind": "vm", "tags": [{"x": null}]},
        {"id": 12, "node_id": "b", "host": "", "identity": null, "note": "\ud83d\ude00"},
        {"node_id": "c", "host": null, "identity": {"kind": "dns", "value": "c", "since": 3}}
    ]}"#;
    assert_eq!(read(json), ["a a:1", "b b:32005", "c c:32005 dns c"]);
}

#[test]
fn entries_may_share_fields_through_aliases() {
    let yaml =
        "base: &base {host: a}\nnodes:\n- {<<: [*base], node_id: x}\n- <<: *base\n  node_id: y";
    assert_eq!(read(yaml), ["x a:32005", "y a:32005"]);
}

#[test]
fn only_an_explicit_list_is_an_empty_roster() {
    assert_eq!(read("nodes: []"), [""; 0]);
    assert_eq!(read(r#"{"nodes": []}"#), [""; 0]);
    for text in ["", "\n", "# nothing", "{}", "nodes:", r#"{"nodes": null}"#, "node: []"] {
        refused(text, "no `nodes` list");
    }
}

#[test]
fn no_part_of_a_json_roster_passes_for_the_whole() {
    for length in 0..JSON.trim_end().len() {
        assert!(parse(&JSON.as_bytes()[..length]).is_err(), "{length}");
    }
}

#[test]
fn mistakes_are_reported_with_their_line() {
    for (right, wrong, line, words) in [
        ("kind: dns", "kind: email", 6, "`email` is not a kind of identity; use dns, ip or spiffe"),
        ("127.0.0.22:4100", "127.0.0.22:0", 9, "`127.0.0.22:0` is not an address"),
        ("value: 127.0.0.1", "value: localhost", 16, "is not an IP address"),
        ("value: gate1.north.mesh.internal", "value: a b", 7, "is not a DNS name"),
        ("spiffe://south", "south", 12, "is not a SPIFFE id"),
        ("      kind: ip\n", "", 15, "give it both `kind` and `value`"),
        ("- id: 7", "- name: 7", 17, "has no id"),
        ("- id: 7", r#"- id: "a\nb""#, 17, "is not an id"),
        ("- id: 7", &format!("- id: {}", "x".repeat(300)), 17, "is not an id"),
        ("addr:", "address:", 17, "has no address"),
        ("node_id: gate2", "node_id: GATE1", 8, "id `gate1` is also on line 3"),
        ("127.0.0.21", "127.0.0.21\n    HOST: b", 3, "`host` is given twice"),
        ("127.0.0.21", "127.0.0.21\n    host: b", 5, "duplicate"),
        ("  - node_id: gate1", "\t- node_id: gate1", 3, "tab"),
        ("  - id: 7", "  - localhost\n  - id: 7", 17, "an entry with `id` and `addr`"),
    ] {
        assert_eq!(refused(YAML.replace(right, wrong), words), Some(line), "{wrong}");
    }
    assert_eq!(refused(JSON.replace(r#""ip""#, r#""mac""#), "`mac`"), Some(4));
    refused("nodes: {a: b}", "a list of nodes");
    refused("nodes: []\n---\nnodes: []", "document");
    refused(b"nodes: [\xff]", "UTF-8");
}

#[test]
fn a_slip_cannot_drop_an_identity_unnoticed() {
    refused(YAML.replace("identity", "identiy"), "write `identity`");
    refused(YAML.replace("      ", "    "), "indent them under `identity`");
    refused(JSON.replace(r#"21","#, r#"21", // pinned"#), "use `#`");
}

#[test]
fn a_file_that_is_no_roster_is_not_quoted() {
    assert!(!parse(b"hunter2").unwrap_err().to_string().contains("hunter2"));
}

#[test]
fn an_exact_repeat_is_harmless() {
    assert_eq!(read("nodes: [{id: a, addr: b}, {node_id: A, host: 'b:32005'}]"), ["a b:32005"]);
}

fn long_roster(entries: usize, entry: impl Fn(usize) -> String) -> String {
    "base: &base {host: a, zone: b}\nnodes:\n".to_owned()
        + &(0..entries).map(entry).collect::<String>()
}

#[test]
fn the_longest_roster_fits_the_yaml_budgets() {
    let yaml = long_roster(MAX_ENTRIES, |n| {
        format!(
            "- <<: *base\n  node_id: n{n}\n  identity: &i{n}\n    kind: dns\n    value: n{n}.a\n"
        )
    });
    assert_eq!(parse(yaml.as_bytes()).unwrap().len(), MAX_ENTRIES);
}

#[test]
fn the_longest_roster_reads_as_one_line_of_json() {
    let entry =
        |n| format!(r#"{{"node_id":"n{n}","identity":{{"kind":"dns","value":"n{n}"}},"a":1}}"#);
    let entries = (0..MAX_ENTRIES).map(entry).collect::<Vec<_>>().join(",");
    assert_eq!(parse(format!(r#"{{"nodes":[{entries}]}}"#).as_bytes()).unwrap().len(), MAX_ENTRIES);
}

#[test]
fn one_entry_too_many_is_refused() {
    let yaml = long_roster(MAX_ENTRIES + 1, |n| format!("- node_id: n{n}\n"));
    refused(yaml, "more than 100000 entries");
}

#[test]
fn one_byte_too_many_is_refused() {
    let padded = |length: usize| "nodes: []\n#".to_owned() + &"x".repeat(length - 11);
    assert_eq!(read(padded(MAX_BYTES)), [""; 0]);
    refused(padded(MAX_BYTES + 1), "larger than 16 MiB");
}

#[test]
fn deep_nesting_is_refused() {
    let nested = |depth| format!("nodes: []\nx: {}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(read(nested(20)), [""; 0]);
    for yaml in [nested(40), nested(1_000_000), format!("nodes: []\nx:\n{}a", "- ".repeat(40))] {
        refused(yaml, "nested more than 32 levels");
    }
}

#[test]
fn what_the_reader_would_copy_at_every_level_is_refused() {
    for (yaml, words) in [
        ("{? [1]: 1}", "key is not plain text"),
        ("{*a : 1}", "key is not plain text"),
        ("{!!merge m: {b: 1}}", "key is not plain text"),
        ("{<<: {b: 1}}", "only aliases"),
        ("{<<: [*a, {b: 1}]}", "only aliases"),
    ] {
        assert_eq!(refused(format!("nodes: []\na: &a {{b: 1}}\nx: {yaml}"), words), Some(3));
    }
}

#[test]
fn aliases_that_multiply_are_refused() {
    let level = |n: usize| format!("a{}: &a{0} [{}]\n", n + 1, format!("*a{n},").repeat(9));
    let levels: String = (0..12).map(level).collect();
    refused(format!("nodes: []\na0: &a0 x\n{levels}"), "aliases");
}

#[test]
fn aliases_of_a_long_text_are_refused() {
    let yaml = format!("a: &a {}\nnodes:\n{}", "x".repeat(1 << 20), "- id: *a\n".repeat(200));
    refused(yaml, "aliases");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_gives_a_roster_or_a_printable_error(
        sample in prop::sample::select(vec![YAML, JSON]),
        damage in prop::collection::vec((any::<prop::sample::Index>(), 0..128u8), 1..4),
    ) {
        let mut bytes = sample.as_bytes().to_vec();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        let text = match parse(&bytes) {
            Ok(roster) => roster.into_keys().collect(),
            Err(error) => error.to_string(),
        };
        prop_assert!(!text.contains(char::is_control));
    }
}
