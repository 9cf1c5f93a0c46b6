//! Two controllers that each take the region for their own.

use crate::{
    common::{Host, until},
    recovery::{
        agent, brisk_site, enrolled, linked,
        program::{accepts, issuer, leaf, wait_until_accepted, wait_until_refused},
        safe::{Backup, Snapshot},
        wait_until_current,
    },
};

#[test]
fn a_superseded_controller_stops_and_says_why_and_a_restore_there_wins() {
    let site = brisk_site("regional-ca");
    let (mut first, mut second) = (site.region("east"), site.controller("region", "east"));
    let web1 = linked(agent(&site, &first, "web1").with(&["--parent", &second.address]));
    let backup = Backup::of(&site, &first);
    let takes_over = |winner: &mut Host, loser: &Host| {
        assert!(!backup.restore(winner, &[]).ok().contains("only once it has returned"));
        winner.start();
        assert_eq!(loser.wait_for_problem("another controller was restored")["healthy"], false);
        wait_until_current(&web1, winner);
        wait_until_accepted(&web1, winner);
    };
    let newcomer = agent(&site, &first, "db1");
    takes_over(&mut second, &first);
    first.crash_and_restart();
    first.wait_for_problem("another controller was restored");
    first.cli(&["token", "create"]).fails(1, &["meshjoin restore"]);
    newcomer.started().wait_for_problem("run `meshjoin restore` on its machine");

    first.stop();
    takes_over(&mut first, &second);
    agent(&site, &first, "web2").join().ok();
}

#[test]
fn a_controller_that_leads_again_refuses_what_its_rival_gave_a_revoked_member() {
    let site = brisk_site("regional-ca");
    let (mut first, mut second) = (site.region("east"), site.controller("region", "east"));
    let web1 = enrolled(agent(&site, &first, "web1"));
    let stolen = enrolled(agent(&site, &first, "stolen").with(&["--parent", &second.address]));
    let old = Backup::of(&site, &first);
    first.cli(&["revoke", "stolen"]).ok();
    let new = old.later(&first);
    first.stop();

    old.restore(&second, &[]).ok();
    second.start();
    let before = leaf(&stolen);
    let mut stolen = stolen.joined();
    until("it has renewed", || leaf(&stolen) != before);
    assert_eq!(issuer(&stolen), 0);
    second.kill();
    first.start();
    first.wait_for_problem("another controller was restored");
    stolen.kill();

    first.stop();
    let report = new.restore(&first, &[]).ok();
    first.start();
    web1.join().ok();
    assert!(accepts(&web1, &leaf(&first)) && accepts(&first, &leaf(&web1)));
    assert!(!accepts(&web1, &leaf(&stolen)) && !accepts(&first, &leaf(&stolen)));
    assert!(report.contains("only once it has returned"), "{report}");
}

#[test]
fn a_restore_takes_members_from_a_thief_who_is_still_running() {
    let site = brisk_site("regional-ca");
    let (thief, mut own) = (site.region("east"), site.controller("region", "east"));
    let web1 = linked(agent(&site, &thief, "web1").with(&["--parent", &own.address]));
    let backup = Backup::of(&site, &thief);
    thief.cli(&["ca", "rotate", "--now"]).ok();
    let accomplice = linked(agent(&site, &thief, "accomplice"));
    wait_until_accepted(&web1, &accomplice);

    assert!(backup.restore(&own, &["--stolen"]).ok().contains("`meshjoin root show` again"));
    own.start();
    assert_ne!(own.cli(&["root", "show"]).ok(), thief.cli(&["root", "show"]).ok());
    wait_until_current(&web1, &own);
    for stolen in [&thief, &accomplice] {
        wait_until_refused(&web1, &leaf(stolen));
    }
    wait_until_accepted(&own, &web1);
}

#[test]
fn a_controller_that_is_reverted_past_a_rollover_stops_until_it_is_restored() {
    let site = brisk_site("regional-ca");
    let mut east = site.region("east");
    let (backup, snapshot) = (Backup::of(&site, &east), Snapshot::of(&site, &mut east));
    east.cli(&["ca", "rotate", "--now"]).ok();
    let web1 = linked(agent(&site, &east, "web1"));

    let mut east = snapshot.revert(east);
    assert_eq!(east.wait_for_problem("meshjoin restore")["healthy"], false);
    web1.wait_for_problem("older");
    east.stop();
    backup.restore(&east, &[]).ok();
    east.start();
    wait_until_current(&web1, &east);
    wait_until_accepted(&east, &web1);
}

#[test]
fn a_node_that_only_runs_join_finds_the_restore_while_the_thief_still_answers() {
    for has_setting in [true, false] {
        let site = brisk_site("regional-ca");
        let (thief, mut own) = (site.region("east"), site.controller("region", "east"));
        let web1 = agent(&site, &thief, "web1").with(&["--parent", &own.address]);
        let web1 = if has_setting { web1 } else { web1.without("--parent") };
        web1.join().ok();
        Backup::of(&site, &thief).restore(&own, &["--stolen"]).ok();
        own.start();
        assert!(web1.join().ok().contains(&own.address));
    }
}

#[test]
fn a_running_agent_with_only_multicast_or_a_roster_leaves_a_thief_for_the_restore() {
    for has_roster in [false, true] {
        let site = brisk_site("regional-ca");
        let (thief, mut own) = (site.region("east"), site.controller("region", "east"));
        let list = |host: &Host| {
            site.file("roster.yml", format!("nodes: [{{ id: c1, addr: \"{}\" }}]", host.address))
        };
        let web1 = agent(&site, &thief, "web1").without("--parent");
        let web1 =
            linked(if has_roster { web1.with(&["--roster-file", &list(&thief)]) } else { web1 });
        Backup::of(&site, &thief).restore(&own, &["--stolen"]).ok();
        own.start();
        list(&own);
        web1.wait_for("the move", |it| it["parent"]["address"] == own.address);
    }
}
