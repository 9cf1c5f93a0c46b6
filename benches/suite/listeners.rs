//! Agents that only keep a link and follow the statement of the region `r0`. They check no
//! signature: a fleet would do that side by side, and here they share a core.

use std::{sync::Arc, time::Duration};

use meshjoin::KeyId;
use meshjoin_agent::transport::Connection;
use meshjoin_proto::wire::{self, Difference, Facts, Frame, RevokedKey, SignedStatement, Welcome};
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Heard {
    InStep,
    Revoked(KeyId),
    LinkEnded,
}

/// Returns when the link ends, with how many links the controller last said that it had.
pub async fn listen(
    mut connection: Connection,
    welcome: Welcome,
    heard: mpsc::Sender<Heard>,
) -> u32 {
    let others = welcome.holds.into_iter().filter(|(region, _)| region.as_str() != "r0");
    connection.queue(&Frame::Holds(others.collect())).unwrap();
    let (mut beats, mut known, mut held, mut crowd) =
        (interval(Duration::from_secs(5)), None, Vec::new(), 0);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let frame = tokio::select! {
            _ = beats.tick() => {
                connection.trim();
                connection.queue(&Frame::Ping { latency_us: 0 }).unwrap();
                continue;
            }
            frame = connection.recv() => frame,
        };
        match frame {
            Ok(Frame::Trust { statements, is_answer, differences }) => {
                let keys = follow(&mut held, &statements, &differences);
                let new = keys.iter().skip(known.replace(keys.len()).unwrap_or(keys.len()));
                for news in
                    new.map(|it| Heard::Revoked(it.key)).chain(is_answer.then_some(Heard::InStep))
                {
                    let _ = heard.send(news).await;
                }
            }
            Ok(Frame::Pong { links, .. }) => crowd = links,
            Ok(_) => {}
            Err(_) => {
                let _ = heard.send(Heard::LinkEnded).await;
                return crowd;
            }
        }
    }
}

/// Brings the bytes of `r0`'s statement up to date, and returns the keys that it revokes.
fn follow(
    held: &mut Vec<u8>,
    statements: &[Arc<SignedStatement>],
    differences: &[Difference],
) -> Vec<RevokedKey> {
    for statement in statements.iter().filter(|it| it.body.region.as_str() == "r0") {
        *held = wire::encode(statement);
    }
    for delta in differences.iter().filter(|it| it.region.as_str() == "r0").flat_map(|it| &it.steps)
    {
        fast_rsync::apply(&std::mem::take(held), delta, held).unwrap();
    }
    let statement: SignedStatement = wire::decode(held).unwrap();
    wire::decode::<Facts>(&statement.body.entries[0].value).unwrap().keys
}
