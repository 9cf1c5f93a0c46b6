//! Every command, from everyone who might try it.

use meshjoin_proto::{
    control::commands::Command,
    identity::Tier,
    wire::{Frame, Question, Relayed},
};
use serde_json::json;

use super::{managed_region, operator};
use crate::{
    common::{Host, Output, Site},
    mail::misbehaving::controller,
};

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Needs {
    Member,
    Viewer,
    Admin,
    /// Nobody over a link.
    Local,
}

/// What it takes of a region's `global_may`.
#[derive(Clone, Copy, PartialEq)]
enum Region {
    /// It cannot name a region.
    Never,
    Revoke,
    Manage,
}

use Needs::*;
use Region::*;

/// In an order in which each works. `R` is the region, and the last words are what a command that
/// is let through may still fail with.
const COMMANDS: [(&str, Needs, Region, &str); 31] = [
    ("outbox", Member, Never, ""),
    ("members --all", Viewer, Never, ""),
    // It would serve for ever on a free port.
    ("page --port TAKEN", Viewer, Never, "cannot listen"),
    ("members --region R", Viewer, Revoke, ""),
    ("status --region R", Viewer, Manage, ""),
    ("audit --region R", Viewer, Manage, ""),
    ("audit web1.R", Viewer, Manage, ""),
    ("token list --region R", Viewer, Manage, ""),
    ("service list --region R", Viewer, Manage, ""),
    ("names list --region R", Viewer, Manage, ""),
    ("token show --region R", Admin, Manage, ""),
    ("token create --region R", Admin, Manage, ""),
    ("token create --region R --operator admin", Admin, Manage, ""),
    ("token create --name web1.R --replace", Admin, Manage, ""),
    ("token revoke 0123456789abcdef --region R", Admin, Manage, "no token has"),
    ("token rotate --region R", Admin, Manage, ""),
    ("approve web1.R", Admin, Manage, ""),
    ("label web1.R role=web", Admin, Manage, ""),
    ("send --region R --label role=web hello", Admin, Manage, ""),
    ("names allow R.example.com --region R", Admin, Manage, ""),
    ("service create api --on web1.R", Admin, Manage, ""),
    ("service update api --region R --label role=web", Admin, Manage, ""),
    ("service delete api.R", Admin, Manage, ""),
    ("ca rotate --region R", Admin, Manage, ""),
    ("names grant east example.com", Admin, Never, ""),
    ("root request", Admin, Never, ""),
    ("root install /dev/null", Admin, Never, "cannot install"),
    ("resume web1", Admin, Never, ""),
    ("forget --region nowhere", Admin, Never, "has not admitted"),
    ("revoke web1.R --keep-secret", Admin, Revoke, ""),
    ("backup FILE --key-file KEY", Local, Never, ""),
];

fn state(controllers: &[&Host]) -> Vec<String> {
    let changes = |host: &&Host| {
        let log = host.cli(&["audit"]).ok();
        log.lines()
            .filter(|it| !it.contains(" refused ") && !it.contains(" renewed "))
            .count()
            .to_string()
    };
    controllers.iter().map(changes).collect()
}

#[test]
fn each_command_works_for_exactly_those_who_may_give_it() {
    let site = Site::new();
    let hq = site.global("hq");
    let (east, west) = (managed_region(&site, &hq, "east"), site.region_under(&hq, "west"));
    let _agents = [&hq, &east, &west].map(|it| site.agent(it, "web1").joined());
    let peer = site.peer_of(&hq, "asia");
    let (member, viewer) =
        (site.agent(&hq, "plain").joined(), operator(&site, &hq, "viewer", "viewer"));
    let (admin, revoked, peers_admin) = (
        operator(&site, &hq, "admin", "admin"),
        operator(&site, &hq, "gone", "admin"),
        operator(&site, &peer, "admin", "admin"),
    );
    hq.cli(&["revoke", "gone"]).ok();
    revoked.wait_for_state("revoked");
    let (file, key) = (site.path("backup").display().to_string(), site.file("key", "k".repeat(32)));
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();

    let run = |host: &Host, line: &str, region: &str| -> Output {
        let line = line
            .replace('R', region)
            .replace("TAKEN", &port)
            .replace("FILE", &file)
            .replace("KEY", &key);
        host.cli(&line.split(' ').collect::<Vec<_>>())
    };
    let assert_refused = |output: Output, words: &str, line: &str| {
        assert!(
            output.code != 0 && output.stdout.is_empty() && output.stderr.contains(words),
            "{line}: {output:?}"
        );
    };
    for (line, needs, reach, excuse) in COMMANDS {
        let assert_let_through = |output: Output| match excuse {
            "" => drop(output.ok()),
            _ => assert_refused(output, excuse, line),
        };
        let regions: &[&str] = if reach == Never { &["hq"] } else { &["west", "east", "hq"] };
        let before = state(&[&hq, &east, &west]);
        for &region in regions {
            for (host, has, words) in [
                (&member, Member, "agent"),
                (&viewer, Viewer, if needs == Local { "agent" } else { "viewer" }),
            ] {
                match run(host, line, region) {
                    output if has >= needs && (region != "west" || reach != Manage) => {
                        assert_let_through(output)
                    }
                    output if has >= needs => assert_refused(output, "global_may", line),
                    output => assert_refused(output, words, line),
                }
            }
            assert_refused(
                run(&revoked, line, region),
                if needs == Local { "agent" } else { "revoked" },
                line,
            );
            for host in [&peer, &peers_admin].into_iter().filter(|_| reach != Never) {
                assert_refused(run(host, line, region), "not one of this global's regions", line);
            }
        }
        if reach == Manage {
            for host in [&admin, &hq] {
                assert_refused(run(host, line, "west"), "global_may", line);
            }
        }
        assert_eq!(state(&[&hq, &east, &west]), before, "{line} has changed something");

        for &region in regions.iter().filter(|it| **it != "west" || reach == Revoke) {
            match run(&admin, line, region) {
                output if needs == Local => assert_refused(output, "agent", line),
                output => assert_let_through(output),
            }
        }
    }

    // Every change is under the admin's name, where it has taken effect.
    for (controller, count) in [(&east, 13), (&west, 1)] {
        let log = controller.json(&["audit"]);
        let is_command = |it: &&serde_json::Value| {
            !["joined", "renewed", "refused"].contains(&it["event"].as_str().unwrap())
        };
        let commands: Vec<_> = log.as_array().unwrap().iter().filter(is_command).collect();
        assert!(
            commands.len() == count && commands.iter().all(|it| it["by"] == "admin.hq"),
            "{log:#}"
        );
    }
}

#[tokio::test]
async fn only_a_region_takes_commands_from_its_global_and_none_that_reaches_a_replica() {
    let site = Site::new();
    let hq = site.global("hq");
    let ask = |relayed| Frame::Ask {
        id: 1,
        question: Question::Command {
            id: [1; 16],
            command: Command::Outbox.to_json(),
            region: None,
            relayed,
        },
    };
    let relayed = Some(Relayed { by: "c1".parse().unwrap(), key: None });
    for (tier, name, frame) in [
        (Tier::Region, "east", ask(None)),
        (Tier::Global, "asia", ask(None)),
        (Tier::Global, "europe", ask(relayed)),
    ] {
        let mut link = controller(&hq, tier, name).await;
        link.queue(&frame).unwrap();
        while let Ok(frame) = link.recv().await {
            assert!(!matches!(frame, Frame::Answer { .. }), "{name}: {frame:?}");
        }
    }

    // No command line gives these with `--region`.
    let _west = managed_region(&site, &hq, "west");
    let (name, ending) = ("c2".parse().unwrap(), Default::default());
    let ask = |command: Command| {
        hq.exchange(json!({ "Command": { "command": command, "region": "west" } }))
            .unwrap()
            .to_string()
    };
    for command in [
        Command::Revoke { name, ending },
        Command::RootRequest,
        Command::Resume { name: "c2".parse().unwrap() },
    ] {
        assert!(ask(command).contains("no global can do that in west"));
    }
}
