//! Asking once who is there, by both engines.

use std::time::Duration;

use futures_util::future::join_all;
use meshjoin_proto::{
    discovery::{Nearness, Query, Sighting},
    gate::Seal,
    identity::{HostPort, Text},
    join::{DialError, Progress},
};
use tokio::time::{Instant, timeout, timeout_at};

use super::udp::Round;
use crate::{
    steady_now,
    transport::{Dialer, Proxy},
};

/// Two rounds, in case a datagram is lost.
const ROUNDS: usize = 2;
const ROUND: Duration = Duration::from_millis(300);
const DIRECTED_TIMEOUT: Duration = Duration::from_secs(3);

/// Where to ask.
#[derive(Default)]
pub struct Scope {
    pub parents: Vec<HostPort>,
    pub proxy: Option<Proxy>,
    /// The port, if UDP is to be used.
    pub probes_on: Option<u16>,
    pub interfaces: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Survey {
    /// One for each controller that answered on the tier that was asked, best first.
    pub answers: Vec<Sighting>,
    /// Whether any controller is there that does not know the secret.
    pub was_denied: bool,
    pub unreachable: Vec<(HostPort, DialError)>,
}

/// Asks on the tier of `seal`, or on NETWORK.
pub async fn survey(scope: &Scope, dialer: &Dialer, seal: Option<&Seal>) -> Survey {
    let dialer = &dialer.clone().through(scope.proxy.clone());
    let ask_all = join_all(scope.parents.iter().map(|address| ask(dialer, address, seal)));
    let (mut answers, asked) = tokio::join!(probe(scope, seal), ask_all);
    let heard = answers.len();
    answers.retain(|it| it.is_sealed() == seal.is_some());
    let mut survey = Survey { was_denied: answers.len() < heard, answers, ..Survey::default() };
    for (address, result) in scope.parents.iter().zip(asked) {
        match result {
            Ok(Some(sighting)) => survey.answers.push(sighting),
            Ok(None) => survey.was_denied = true,
            Err(error) => survey.unreachable.push((address.clone(), error)),
        }
    }
    let nearness = Nearness::among(survey.answers.iter());
    survey.answers.sort_by_key(|it| nearness.rank(it));
    let mut seen = std::collections::HashSet::new();
    survey.answers.retain(|it| seen.insert((it.node.root, it.node.name.clone())));
    survey
}

pub(crate) async fn probe(scope: &Scope, seal: Option<&Seal>) -> Vec<Sighting> {
    let mut answers = Vec::new();
    for port in scope.probes_on.into_iter().flat_map(|port| [port; ROUNDS]) {
        let mut round = Round::start(&scope.interfaces, port, seal).await;
        let end = Instant::now() + ROUND;
        while let Ok(sighting) = timeout_at(end, round.next()).await {
            answers.push(sighting);
        }
    }
    answers
}

async fn ask(
    dialer: &Dialer,
    address: &HostPort,
    seal: Option<&Seal>,
) -> Result<Option<Sighting>, DialError> {
    let progress = Progress::default();
    let answer = ask_once(dialer, address, seal, &progress).await;
    // On the proxy's side, the address may be another controller's.
    if !matches!(answer, Ok(Some(_)))
        && progress.optional_proxy().is_some()
        && let direct @ Ok(Some(_)) =
            ask_once(&dialer.clone().through(None), address, seal, &Progress::default()).await
    {
        return direct;
    }
    answer
}

async fn ask_once(
    dialer: &Dialer,
    address: &HostPort,
    seal: Option<&Seal>,
    progress: &Progress,
) -> Result<Option<Sighting>, DialError> {
    let exchange = async {
        let mut connection = dialer.dial(address, progress).await?;
        let (query, request) = Query::new(seal, connection.peer.exporter, steady_now());
        let answer = connection
            .ask(&request)
            .await
            .and_then(|response| Ok(query.answer(response, address, steady_now())?));
        answer.map_err(|error| DialError::Handshake(Text::new(error)))
    };
    timeout(DIRECTED_TIMEOUT, exchange).await.unwrap_or_else(|_| Err(progress.if_given_up()))
}
