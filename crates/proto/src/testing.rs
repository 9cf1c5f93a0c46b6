//! A controller and its joiners for unit tests, with nothing between them but function calls.

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use rusqlite::types::Value as Sql;

use crate::{
    control::{
        ControllerConfig, Inputs, LedgerView, Objection, Reception, ReceptionStep, rotation,
        startup, tokens, tokens::TokenRequest,
    },
    identity::{
        GlobalMay, Holder, HostPort, Identity, KeyId, Label, Now, OperatorRole, PrivateKey, Role,
        Secret, Tier, Time, TrustMode,
    },
    join::{Check, Intent, JoinClient, JoinError, JoinSettings, VerifiedParent},
    ledger::{Database, Dialect, LedgerCache, LedgerError, Row, TokenGrants, Txn, Value, commit},
    link::{Action, Downlink, Link, LinkView, Uplink},
    state::{NodeState, StoredState},
    trust::CaConfig,
    wire::{BrokerOffer, Frame, Peer, Refusal, Request, Response},
};

pub const SECOND: Duration = Duration::from_secs(1);
pub const HEARTBEAT: Duration = Duration::from_secs(5);

/// Both clocks, this long after the start of 2027.
pub fn after(time: Duration) -> Now {
    #[expect(clippy::disallowed_methods, reason = "there is no other way to make an `Instant`")]
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { instant: *START + time, time: Time::from_seconds(1_798_761_600) + time }
}

pub fn start() -> Now {
    after(Duration::ZERO)
}

/// Ids of keys that nobody has.
pub fn key_ids(numbers: std::ops::Range<usize>) -> Vec<KeyId> {
    numbers.map(|number| format!("{number:040x}").parse().unwrap()).collect()
}

pub fn label(text: &str) -> Label {
    text.parse().unwrap()
}

pub fn view(state: &NodeState, now: Now) -> LinkView<'_> {
    LinkView { state, now, received: 0, is_drained: true, links: 0 }
}

/// The frames among a link's actions.
pub fn sent<L: Link>(link: &mut L) -> Vec<Frame> {
    link.take_actions()
        .into_iter()
        .filter_map(|it| if let Action::Send(frame) = it { Some(frame) } else { None })
        .collect()
}

pub fn new_node() -> NodeState {
    let key = PrivateKey::generate().unwrap();
    NodeState::new(StoredState { id: Some(key.id()), ..StoredState::default() }, key)
}

pub struct Memory(pub rusqlite::Connection);

impl Memory {
    pub fn new() -> Self {
        Self(rusqlite::Connection::open_in_memory().unwrap())
    }
}

impl Database for Memory {
    fn begin(&mut self) -> Result<bool, LedgerError> {
        self.alter("BEGIN").map(|()| false)
    }

    fn commit(&mut self) -> Result<(), LedgerError> {
        self.alter("COMMIT")
    }

    fn rollback(&mut self) {
        self.alter("ROLLBACK").unwrap();
    }

    fn query(&mut self, sql: &str, params: &[Value]) -> Result<Vec<Row>, LedgerError> {
        let mut statement = self.0.prepare(sql).unwrap();
        let columns: Arc<[String]> = statement.column_names().map(String::from).collect();
        let params = params.iter().map(|value| match value.clone() {
            Value::Null => Sql::Null,
            Value::Int(number) => Sql::Integer(number),
            Value::Text(text) => Sql::Text(text),
            Value::Blob(bytes) => Sql::Blob(bytes.to_vec()),
        });
        let read = |row: &rusqlite::Row| {
            let value = |at| match row.get_unwrap(at) {
                Sql::Integer(number) => Value::Int(number),
                Sql::Text(text) => Value::Text(text),
                Sql::Blob(bytes) => Value::Blob(bytes.into()),
                _ => Value::Null,
            };
            Ok(Row::new(columns.clone(), (0..columns.len()).map(value).collect()))
        };
        Ok(statement
            .query_map(rusqlite::params_from_iter(params), read)
            .unwrap()
            .map(Result::unwrap)
            .collect())
    }

    fn alter(&mut self, sql: &str) -> Result<(), LedgerError> {
        self.0.execute_batch(sql).map_err(|error| LedgerError::Unavailable(error.to_string()))
    }

    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn room(&mut self) -> Result<u64, LedgerError> {
        Ok(u64::MAX)
    }
}

/// The controller `c1.east`.
pub struct East {
    pub config: Arc<ControllerConfig>,
    pub state: NodeState,
    pub now: Now,
    database: Memory,
    cache: Option<LedgerCache>,
}

impl East {
    pub fn new() -> Self {
        let ca = CaConfig {
            identity: Identity {
                holder: Holder::Controller,
                name: label("c1"),
                region: label("east"),
                domain: Default::default(),
            },
            trust: TrustMode::RegionalCa,
            addresses: Vec::new(),
            certificate_lifetime: 3600 * SECOND,
            ca_lifetime: 8 * 3600 * SECOND,
        };
        let config = ControllerConfig {
            ca,
            role: Role::Region,
            listener: ([10, 0, 0, 1], 32005).into(),
            advertised: Vec::new(),
            secrets: Vec::new(),
            heartbeat: HEARTBEAT,
            forget_after: Some(600 * SECOND),
            storage_limit: 1024,
            global_may: GlobalMay::Revoke,
            accept_from: Vec::new(),
        };
        let mut east = Self {
            config: config.into(),
            state: new_node(),
            now: start(),
            database: Memory::new(),
            cache: None,
        };
        for change in east.decide(startup::start) {
            east.state.apply(change);
        }
        east
    }

    pub fn inputs(&self) -> Inputs {
        Inputs { config: self.config.clone(), state: self.state.clone().into(), now: self.now.time }
    }

    pub fn decide<T>(
        &mut self,
        decision: impl FnOnce(&mut Txn, &Inputs) -> Result<T, LedgerError>,
    ) -> T {
        let at = self.inputs();
        let mut committed =
            commit(&mut self.database, self.cache.take(), |txn| decision(txn, &at)).unwrap();
        for change in committed.state_changes(&at.state) {
            self.state.apply(change);
        }
        self.cache = Some(committed.cache);
        committed.value
    }

    pub fn ledger(&self) -> LedgerView {
        LedgerView::new(self.cache.clone().unwrap(), &self.config).unwrap()
    }

    pub fn rotate_now(&mut self) {
        self.decide(|txn, at| rotation::rotate_now(txn, at, &Default::default(), None)).unwrap();
    }

    pub fn secret(&self) -> Secret {
        tokens::standing(&self.ledger(), &self.config, Tier::Agent).unwrap()
    }

    /// A token for one node that grants that.
    pub fn token(&mut self, name: Option<&str>, grants: TokenGrants) -> Secret {
        let request = TokenRequest {
            tier: Tier::Agent,
            ttl: 600 * SECOND,
            uses: 1,
            name: name.map(label),
            approval: false,
        };
        self.decide(|txn, at| tokens::create(txn, at, request, grants)).unwrap()
    }

    /// An admin with the label `role=ops`.
    pub fn admin(&mut self, name: &str) -> Agent {
        let grants = TokenGrants {
            operator: Some(OperatorRole::Admin),
            labels: "role=ops".parse().unwrap(),
            replace: false,
        };
        let mut admin = Agent::new(name, self.token(None, grants), &[]);
        admin.join(self).unwrap();
        admin
    }

    /// What a joiner sees of it in TLS.
    pub fn peer(&self) -> Peer {
        let chain = self
            .ledger()
            .authority
            .listener_chain(&self.config.ca, self.state.key().public(), self.now.time)
            .unwrap();
        Peer { key: self.state.key().public(), chain, exporter: [1; 32] }
    }

    pub fn reception(&self, of: &Agent) -> Reception {
        Reception::new(
            Peer { key: of.state.key().public(), chain: Vec::new(), exporter: [1; 32] },
            ([10, 0, 0, 2], 1).into(),
        )
    }

    /// The answer to a `Join` or a `Resume`.
    pub fn answer(&mut self, of: &Agent, request: Request) -> (Response, Option<Downlink>) {
        let (caller, request) =
            match self.reception(of).receive(request, &self.ledger(), &self.config) {
                ReceptionStep::Decide(waiting) => *waiting,
                ReceptionStep::Reply(reply) | ReceptionStep::Dismiss { reply: Some(reply), .. } => {
                    return (reply, None);
                }
                ReceptionStep::Dismiss { .. } | ReceptionStep::Overtaken(_) => panic!("no answer"),
            };
        match self.decide(|txn, at| request.decide(txn, at)) {
            Ok(grant) => caller
                .welcome(
                    &request,
                    grant,
                    &self.config,
                    BrokerOffer::Builtin,
                    &view(&self.state, self.now),
                )
                .map(|(reply, link)| (reply, Some(link)))
                .unwrap(),
            Err(Objection::Refused(refusal)) => (caller.refuse(refusal), None),
            Err(other) => panic!("{other:?}"),
        }
    }
}

pub struct Agent {
    pub client: Arc<JoinClient>,
    pub state: NodeState,
}

impl Agent {
    pub fn new(name: &str, secret: Secret, parents: &[&str]) -> Self {
        let settings = JoinSettings {
            role: Role::Agent,
            name: Some(label(name)),
            default_name: label("host"),
            region: None,
            domain: None,
            trust: None,
            secret: Some(secret),
            heartbeat: HEARTBEAT,
            roams: false,
            accept_from: Vec::new(),
            parents: parents.iter().map(|it| it.parse().unwrap()).collect(),
            probes_on: None,
            has_sources: false,
            is_proxied: Arc::new(|_| false),
        };
        Self { client: JoinClient::new(settings).into(), state: new_node() }
    }

    pub fn check(&self, east: &East, address: &str) -> Result<Box<VerifiedParent>, JoinError> {
        let candidate = address.parse::<HostPort>().unwrap().into();
        let mut check = self.client.check(
            &east.peer(),
            &candidate,
            Intent::default(),
            &self.state,
            east.now,
        )?;
        loop {
            check = match check {
                Check::Passed(parent) => return Ok(parent),
                Check::Behind(behind) => return Err(behind.error),
                Check::Ask(request, pending) => {
                    let ReceptionStep::Reply(reply) =
                        east.reception(self).receive(request, &east.ledger(), &east.config)
                    else {
                        panic!("no answer")
                    };
                    self.client.continue_check(*pending, reply, east.now)?
                }
            };
        }
    }

    pub fn join(&mut self, east: &mut East) -> Result<(Uplink, Downlink), JoinError> {
        let (attempt, request, _) = self.client.request(*self.check(east, "east")?, &self.state)?;
        let (response, downlink) = east.answer(self, request);
        let accepted = self.client.verdict(attempt, response, &self.state, east.now.time)?;
        self.state.apply(accepted.change());
        Ok((
            Uplink::new(
                self.client.clone(),
                accepted,
                east.config.listener,
                &view(&self.state, east.now),
            ),
            downlink.unwrap(),
        ))
    }

    pub fn refusal(&mut self, east: &mut East) -> Option<Refusal> {
        self.join(east).err().map(|error| error.refusal().unwrap().clone())
    }
}

/// A region, its agent `web1`, and both ends of a link on which trust is in step.
pub fn linked() -> (East, Agent, Uplink, Downlink) {
    let mut east = East::new();
    let mut web1 = Agent::new("web1", east.secret(), &[]);
    let (mut up, mut down) = web1.join(&mut east).unwrap();
    let (own, parents) = (view(&web1.state, start()), view(&east.state, start()));
    up.poll(&own).unwrap();
    sent(&mut up).into_iter().for_each(|frame| down.receive(frame, &parents).unwrap());
    down.poll(&parents).unwrap();
    sent(&mut down).into_iter().for_each(|frame| up.receive(frame, &own).unwrap());
    up.poll(&own).unwrap();
    up.take_actions();
    (east, web1, up, down)
}
