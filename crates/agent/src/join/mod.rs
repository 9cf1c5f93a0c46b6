//! Drives the search and each join over real connections, and keeps the links that come of them.

mod patience;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{BoxFuture, join_all},
    stream::FuturesUnordered,
};
use meshjoin_proto::{
    control::federation::NewParent,
    discovery::{Candidate, Change, UDP_SOURCE},
    identity::{HostName, HostPort, Label, Role},
    join::{
        Accepted, Behind, Check, DialRoute, Intent, JoinClient, JoinError, JoinSettings, Progress,
        Search, SearchAction, SearchReport, SearchView, VerifiedParent,
    },
    state::StateChange,
    trust::{Statement, TrustError},
    wire::{
        Answer, BrokerOffer, MEMBER_FRAME_LIMIT, Question, Refusal, Request, Response,
        STRANGER_FRAME_LIMIT, SignedStatement,
    },
};
use tokio::{
    sync::{Notify, watch},
    time::timeout,
};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{
    Context,
    clock::until,
    discovery::{
        Scope,
        hub::{Hub, SourceState, Subscription},
        probe, survey,
    },
    link::{Channels, or_never, questions::RESOLVE_TIMEOUT, uplink},
    steady_now,
    store::blocking,
    transport::{Connection, ConnectionError, Dialer, resolve},
};

/// Holds the longest lineage.
const SUCCESSION_FRAME_LIMIT: usize = 12 * 1024 * 1024;
const NATS_LOOKUP: Duration = Duration::from_secs(2);
/// How long `join` waits for an address at which a restored controller might answer.
const LOOK_TIMEOUT: Duration = Duration::from_millis(2600);

/// A turn of the search that takes longer has gone through a huge roster.
const COSTLY_TURN: Duration = Duration::from_millis(1);

/// What a controller does, as a member of its parent, that an agent does not.
pub trait OwnRegion: Send + Sync {
    /// Presents the controller's own certificates.
    fn dialer(&self) -> Dialer;

    /// How many members are linked to it.
    fn link_count(&self) -> u32;

    /// The regions that have dialled in.
    fn linked_regions(&self) -> BTreeSet<Label>;

    fn take_statements(&self, statements: Vec<Arc<SignedStatement>>) -> BoxFuture<'_, ()>;

    fn adopt(&self, parent: NewParent) -> BoxFuture<'_, Result<(), Refusal>>;

    fn disown_former_parents(&self) -> BoxFuture<'_, ()>;

    fn answer(self: Arc<Self>, question: Question) -> BoxFuture<'static, Answer>;
}

/// What a node's joins and uplinks are made with.
pub struct Joiner {
    pub(crate) context: Arc<Context>,
    pub(crate) client: Arc<JoinClient>,
    pub(crate) region: Option<Arc<dyn OwnRegion>>,
    pub(crate) channels: Option<Arc<dyn Channels>>,
    scope: Scope,
    /// The search has its own subscription.
    sources: Hub<Candidate>,
    anonymous: Dialer,
    /// Counts the statements that are under way between this node and a verified parent.
    transfers: TaskTracker,
}

/// A connection on which this node has been admitted.
pub(crate) struct Linked {
    pub connection: Connection,
    pub accepted: Accepted,
    /// To be kept until the link has brought the rest of the trust.
    pub transfer: TaskTrackerToken,
}

type Passed = (Box<VerifiedParent>, Connection);

impl Joiner {
    pub fn new(
        context: Arc<Context>,
        settings: JoinSettings,
        (scope, sources): (Scope, Hub<Candidate>),
        region: Option<Arc<dyn OwnRegion>>,
        channels: Option<Arc<dyn Channels>>,
    ) -> Result<Self, TrustError> {
        let (anonymous, client) =
            (Dialer::anonymous(context.state.get().key())?, JoinClient::new(settings).into());
        Ok(Self {
            context,
            client,
            region,
            channels,
            scope,
            sources,
            anonymous,
            transfers: TaskTracker::new(),
        })
    }

    fn dialer(&self) -> Dialer {
        self.region.as_ref().map_or_else(|| self.anonymous.clone(), |it| it.dialer())
    }

    pub(crate) async fn dial(
        &self,
        candidate: &Candidate,
        intent: Intent,
        progress: &Progress,
    ) -> Result<Passed, JoinError> {
        let (address, proxy) =
            (&candidate.address, self.scope.proxy.clone().filter(|_| !intent.route.is_direct));
        let dialer = self.dialer().through(proxy).asking_for(intent.route.server_name.clone());
        let connection = dialer
            .dial(address, progress)
            .await
            .map_err(|error| JoinError::Unreachable { address: address.clone(), error })?;
        let check = self.client.check(
            &connection.peer,
            candidate,
            intent,
            &self.context.state.get(),
            self.context.clock.read(),
        )?;
        self.finish_check(check, connection, address).await
    }

    async fn finish_check(
        &self,
        mut check: Check,
        mut connection: Connection,
        address: &HostPort,
    ) -> Result<Passed, JoinError> {
        loop {
            let (request, pending) = match check {
                Check::Passed(parent) => {
                    self.context.state.apply(parent.news()).await;
                    return Ok((parent, connection));
                }
                Check::Behind(mut behind) => {
                    self.context.state.apply(behind.news.take()).await;
                    return Err(tell_it_is_behind(*behind, connection).await);
                }
                Check::Ask(request, pending) => (request, pending),
            };
            let is_long = request == Request::Succession;
            connection.set_frame_limit(if is_long {
                SUCCESSION_FRAME_LIMIT
            } else {
                STRANGER_FRAME_LIMIT
            });
            let (response, client) =
                (patience::briefly(address, connection.ask(&request)).await?, self.client.clone());
            let now = self.context.clock.read();
            let go_on = move || client.continue_check(*pending, response, now);
            check = if is_long { blocking(go_on).await? } else { go_on()? };
        }
    }

    pub(crate) async fn join(&self, (parent, mut connection): Passed) -> Result<Linked, JoinError> {
        let (address, region, state) =
            (parent.address().clone(), parent.region().clone(), self.context.state.get());
        let (attempt, request, credentials) = self.client.request(*parent, &state)?;
        let exchange = async {
            connection.queue(&request)?;
            credentials.as_ref().map(|it| connection.queue(it)).transpose()?;
            let uploaded = credentials.and(state.home()).map_or(0, Statement::size);
            connection.set_frame_limit(MEMBER_FRAME_LIMIT);
            let response = patience::verdict(&mut connection, uploaded, &self.transfers).await?;
            let Some(held) = (response == Response::Show).then(|| attempt.held(&state)).flatten()
            else {
                return Ok(response);
            };
            connection.queue(&held)?;
            let size = state.last_known(&region).map_or(0, |it| it.statement.size());
            patience::verdict(&mut connection, size, &self.transfers).await
        };
        let response = exchange.await.map_err(|fault| patience::no_reply(&address, fault))?;
        if let (Response::Later(own), Some(region)) = (&response, &self.region) {
            region.take_statements(vec![own.clone()]).await;
        }
        let (transfer, verdict) = (
            self.transfers.token(),
            self.client.verdict(attempt, response, &state, self.context.clock.now()),
        );
        if let Some(refusal) = verdict.as_ref().err().and_then(JoinError::refusal) {
            self.heed(&region, refusal).await;
        }
        let accepted = verdict?;
        if let Some((own, parent)) =
            self.region.as_ref().zip(NewParent::of(&accepted, &self.context.state.get()))
        {
            own.adopt(parent)
                .await
                .map_err(|refusal| JoinError::Refused { address: address.clone(), refusal })?;
        }
        self.context.state.apply([accepted.change()]).await;
        // NATS has connections of its own, which no proxy carries.
        if connection.address.ip().is_unspecified()
            && accepted.welcome.broker != BrokerOffer::Builtin
        {
            match timeout(NATS_LOOKUP, resolve(&address)).await.map(Result::unwrap_or_default) {
                Ok(found) if !found.is_empty() => connection.address = found[0],
                _ => tracing::warn!(
                    "{address} uses NATS, which cannot go through the proxy, and its name does not resolve here; for messages, use the builtin broker there"
                ),
            }
        }
        Ok(Linked { connection, accepted, transfer })
    }

    /// Checks other places where a parent may be, which tells the node of a restore.
    pub(crate) async fn look_for_restore(&self, turn: Option<usize>) {
        let (heard, mut present) = (probe(&self.scope, None).await, self.sources.subscribe_all());
        let listed = std::iter::from_fn(|| present.try_next()).filter_map(|change| match change {
            (source, Change::Put { item, .. }) if *source != *UDP_SOURCE => Some(item),
            _ => None,
        });
        let places =
            self.client.places_to_look(&self.context.state.get(), listed.collect(), heard, turn);
        let look = async |(candidate, route): (Candidate, DialRoute)| {
            drop(self.dial(&candidate, route.into(), &Progress::default()).await)
        };
        join_all(places.into_iter().map(look)).await;
    }

    /// `parent` must be verified.
    pub(crate) async fn heed(&self, parent: &Label, refusal: &Refusal) {
        let Some(change) = StateChange::after_refusal(parent, refusal) else { return };
        self.context.state.apply([change]).await;
        if let Some(region) = self.region.as_ref().filter(|_| *refusal == Refusal::Revoked) {
            region.disown_former_parents().await;
        }
    }
}

/// Returns why it is refused, whether or not it has listened.
async fn tell_it_is_behind(
    Behind { error, request, statement, .. }: Behind,
    mut connection: Connection,
) -> JoinError {
    connection.set_frame_limit(STRANGER_FRAME_LIMIT);
    let tell = async {
        if connection.ask::<_, Response>(&request).await? == Response::Show {
            connection.ask::<_, Response>(&statement).await?;
        }
        Ok::<_, ConnectionError>(())
    };
    let _ = timeout(patience::ANSWER_TIMEOUT, tell).await;
    error
}

/// The handle on a running search and the links that come of it.
#[derive(Clone)]
pub struct Uplinks {
    joiner: Arc<Joiner>,
    pub report: watch::Sender<SearchReport>,
    hurry: Arc<Notify>,
}

impl Uplinks {
    /// `probing` tells the UDP source when to probe.
    pub fn start(
        joiner: Joiner,
        candidates: Subscription<Candidate>,
        probing: watch::Sender<bool>,
    ) -> Self {
        let this =
            Self { joiner: joiner.into(), report: Default::default(), hurry: Arc::default() };
        this.joiner.context.spawn_to_its_end(this.clone().stay_linked(candidates, probing));
        this
    }

    /// Whether the search is over, and statements are still crossing a slow path.
    pub fn is_transferring(&self) -> bool {
        !self.joiner.transfers.is_empty()
    }

    /// Where a name under the mesh's domain is. `None` if there is no link, or no answer in time.
    pub async fn resolve(&self, name: HostName) -> Option<Answer> {
        self.ask_home(Question::Resolve { name, hops: 0 }).await
    }

    /// Asks the controller of this node's own region, which may be itself.
    pub async fn ask_home(&self, question: Question) -> Option<Answer> {
        let Joiner { context, region, .. } = &*self.joiner;
        let ask = async {
            match region {
                Some(region) => Some(region.clone().answer(question).await),
                None => context.ask_parent(&context.state.get().home()?.region, question).await,
            }
        };
        // A controller on the way gives up first, and says who is silent.
        timeout(RESOLVE_TIMEOUT * 4 / 3, ask).await.ok()?
    }

    /// Tries every candidate again now.
    pub fn hurry(&self) {
        self.report.send_modify(|report| report.is_final = false);
        self.hurry.notify_one();
    }

    /// A link looks only now and then, and that of a `join` is over too soon.
    pub async fn look_for_restore(&self) {
        if !self.joiner.context.state.get().parents.is_empty() {
            let _ = timeout(LOOK_TIMEOUT, self.joiner.look_for_restore(None)).await;
        }
    }

    /// Whether the secret in the settings is another mesh's, going by who answers to it.
    pub async fn find_stray_secret(&self) -> Option<JoinError> {
        let (client, state) = (&self.joiner.client, self.joiner.context.state.get());
        client.parent_with_other_secret(&state)?;
        client.find_stray_secret(
            &state,
            &survey(&self.joiner.scope, &self.joiner.dialer(), client.seal()).await.answers,
        )
    }

    /// The same, going by its pin. Trust must be up to date.
    pub fn find_stray_pin(&self) -> Option<JoinError> {
        self.joiner.client.find_stray_pin(&self.joiner.context.state.get())
    }

    async fn stay_linked(
        self,
        mut candidates: Subscription<Candidate>,
        probing: watch::Sender<bool>,
    ) -> Option<()> {
        let (context, mut search) =
            (&self.joiner.context, Search::new(self.joiner.client.clone(), steady_now()));
        loop {
            let linked = context
                .stopping
                .run_until_cancelled(Box::pin(self.search(&mut search, &mut candidates, &probing)))
                .await?;
            let link = Box::pin(uplink::keep(self.joiner.clone(), linked));
            probing.send_replace(search.is_probing());
            self.report.send_replace(SearchReport::default());
            match self.joiner.client.settings.role {
                Role::Global => context.spawn_to_its_end(link),
                _ => search.link_ended(link.await, steady_now()),
            }
        }
    }

    /// Runs until a parent, or for a global one more peer, has admitted this node.
    async fn search(
        &self,
        search: &mut Search<Connection>,
        candidates: &mut Subscription<Candidate>,
        probing: &watch::Sender<bool>,
    ) -> Linked {
        let (joiner, mut state) = (&*self.joiner, self.joiner.context.state.watch());
        let (mut dials, mut asking) = (FuturesUnordered::<BoxFuture<_>>::new(), None);
        loop {
            while let Some((source, change)) = candidates.try_next() {
                search.candidate(source, change, steady_now());
            }
            let (snapshot, now) = (joiner.context.state.get(), steady_now());
            let is_silent = |it: SourceState| {
                it.name != UDP_SOURCE && !it.ready && it.error.is_none() && it.items == 0
            };
            let view = SearchView {
                state: &snapshot,
                linked: self.linked_peers(),
                has_silent_source: candidates.states().any(is_silent),
                now,
            };
            let (actions, deadline) = search.poll(&view);
            if steady_now() > now + COSTLY_TURN {
                search.rest(steady_now() - now, steady_now());
            }
            probing.send_if_modified(|it| std::mem::replace(it, search.is_probing()) != *it);
            for action in actions {
                match action {
                    SearchAction::Dial { candidate, intent, progress } => {
                        dials.push(Box::pin(async move {
                            (joiner.dial(&candidate, intent, &progress).await, candidate.address)
                        }))
                    }
                    SearchAction::Query(parent, connection) => dials.push(Box::pin(async move {
                        let address = parent.address().clone();
                        (
                            joiner
                                .finish_check(
                                    joiner.client.query(*parent, steady_now()),
                                    connection,
                                    &address,
                                )
                                .await,
                            address,
                        )
                    })),
                    SearchAction::Join(parent, connection) => {
                        asking = Some(Box::pin(joiner.join((parent, connection))))
                    }
                    SearchAction::Report(report) => {
                        _ = self
                            .report
                            .send_if_modified(|old| std::mem::replace(old, report) != *old)
                    }
                }
            }
            tokio::select! {
                biased;
                outcome = or_never(asking.as_mut()) => {
                    search.answered(outcome.as_ref().map(drop).map_err(Clone::clone), steady_now());
                    asking = None;
                    if let Ok(linked) = outcome {
                        return linked;
                    }
                }
                Some((outcome, address)) = dials.next() => search.checked(&address, outcome, steady_now()),
                () = self.hurry.notified() => search.hurry(steady_now()),
                (source, change) = candidates.next() => search.candidate(source, change, steady_now()),
                _ = state.changed() => {}
                () = until(deadline) => {}
            }
        }
    }

    fn linked_peers(&self) -> BTreeSet<Label> {
        let Joiner { context, client, region, .. } = &*self.joiner;
        let Some(region) = region.as_ref().filter(|_| client.settings.role == Role::Global) else {
            return BTreeSet::new();
        };
        region
            .linked_regions()
            .into_iter()
            .chain(context.parents.borrow().keys().cloned())
            .collect()
    }
}
