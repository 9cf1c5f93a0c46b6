//! `workload_socket`: the SPIFFE Workload API and Envoy's SDS. A caller is known by its user id alone.

mod api;
mod authority;
#[cfg(feature = "cli")]
pub mod client;
mod grpc;
mod limits;
pub mod messages;
mod sds;
mod secrets;
mod socket;
mod tokens;
mod view;

use std::{
    collections::HashMap, convert::Infallible, future::ready, path::Path, sync::Arc, time::Duration,
};

use futures_util::future::BoxFuture;
use hyper::{Request, body::Incoming, rt::Executor, server::conn::http2, service::service_fn};
use hyper_util::rt::TokioIo;
use meshjoin_agent::{
    Context,
    store::{StoreError, blocking},
};
use meshjoin_proto::{
    identity::Time,
    trust::jwt::{self, JwtError, Validated},
    wire::{Answer, Question},
};
use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{Notify, Semaphore, watch},
    time::sleep,
};

use self::{
    api::{Call, Method},
    authority::Mended,
    grpc::{Code, Replies, Requests},
    limits::{Budget, MAX_OPEN, MAX_OPEN_TO_STRANGERS},
    socket::SocketFile,
    view::View,
};

/// How often users are looked up again, and the socket is looked for.
const USER_LOOK: Duration = Duration::from_secs(5);

/// What the socket needs of its node, besides the state.
pub trait Node: Send + Sync + 'static {
    /// Of its own region's controller. `None` if that does not answer.
    fn ask(&self, question: Question) -> BoxFuture<'_, Option<Answer>>;
    /// By that controller's clock, while that can be read.
    fn time(&self) -> Option<Time>;
}

struct User {
    budget: Arc<Budget>,
    tokens: tokens::Tokens,
}

impl User {
    fn new(connections: usize, streams: usize) -> Arc<Self> {
        Arc::new(Self {
            budget: Budget::new(connections, streams).into(),
            tokens: Default::default(),
        })
    }
}

struct Endpoint {
    node: Arc<dyn Node>,
    context: Arc<Context>,
    views: watch::Sender<Arc<View>>,
    /// Those that have a service.
    users: Mutex<HashMap<u32, Arc<User>>>,
    strangers: Arc<User>,
    /// The controller's last known time, with this machine's uptime then.
    last_time: Mutex<Option<(Time, Duration)>>,
    /// All connections together leave half of the process's open files to the node.
    max_connections: usize,
}

pub async fn start(
    path: &Path,
    context: &Arc<Context>,
    node: Arc<dyn Node>,
) -> Result<(), StoreError> {
    let (own, state) = (path.to_owned(), context.state.get());
    let (socket, view) = blocking(move || {
        socket::bind(&own)
            .map(|(listener, inode)| ((listener, SocketFile { path: own, inode }), View::of(state)))
    })
    .await?;

    let open_files =
        getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft.min(1 << 20) as usize);
    let endpoint = Arc::new(Endpoint {
        node,
        context: context.clone(),
        views: watch::Sender::new(view.into()),
        users: Mutex::default(),
        last_time: Mutex::default(),
        strangers: User::new(MAX_OPEN_TO_STRANGERS, MAX_OPEN_TO_STRANGERS),
        max_connections: open_files / 2,
    });
    context.spawn_essential(async move {
        tokio::join!(endpoint.keep_current(), endpoint.listen(socket));
    });
    Ok(())
}

/// Has hyper's tasks end with the node.
#[derive(Clone)]
struct Tasks(Arc<Context>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.0.spawn(Box::pin(task));
    }
}

impl Endpoint {
    async fn keep_current(&self) {
        let mut states = self.context.state.watch();
        loop {
            let (state, last) = (states.borrow_and_update().clone(), self.views.borrow().clone());
            let next = move || {
                (!Arc::ptr_eq(state.stored(), last.state.stored()) || last.has_other_users())
                    .then(|| View::of(state))
            };
            if let Some(view) = blocking(next).await {
                self.users.lock().retain(|user, _| view.caller(*user).is_ok());
                self.views.send_replace(view.into());
            }
            let unknown = self.views.borrow().unknown_user(&self.context.without_files);
            self.context.problems.set("the users of services", unknown);
            // So that it is known when the link goes.
            self.time();
            let _ = tokio::time::timeout(USER_LOOK, states.changed()).await;
        }
    }

    fn account(&self, user: u32) -> Arc<User> {
        if self.views.borrow().caller(user).is_err() {
            return self.strangers.clone();
        }
        self.users
            .lock()
            .entry(user)
            .or_insert_with(|| User::new(MAX_OPEN.min(self.max_connections / 2), MAX_OPEN))
            .clone()
    }

    fn time(&self) -> Time {
        let (mut last, uptime) = (self.last_time.lock(), self.context.clock.uptime());
        *last = self.node.time().map(|it| (it, uptime)).or(*last);
        last.map_or_else(
            || self.context.clock.now(),
            |(time, then)| time + uptime.saturating_sub(then),
        )
    }

    fn validate(&self, token: &str, audience: &str) -> Result<Validated, JwtError> {
        jwt::validate(
            self.context.state.get().bundle.as_ref().ok_or(JwtError::TrustDomain)?,
            token,
            audience,
            self.time(),
        )
    }

    /// A socket that is removed is made again.
    async fn listen(
        self: &Arc<Self>,
        (mut listener, mut file): (std::os::unix::net::UnixListener, SocketFile),
    ) -> Option<()> {
        let all = Arc::new(Semaphore::new(self.max_connections));
        loop {
            let remake = async {
                loop {
                    sleep(USER_LOOK).await;
                    let path = file.path.clone();
                    let made =
                        blocking(move || (!path.exists()).then(|| socket::bind(&path)).transpose())
                            .await;
                    self.context.problems.set("workload_socket", made.as_ref().err());
                    if let Ok(Some(made)) = made {
                        return made;
                    }
                }
            };
            let made = tokio::select! {
             () = self.accept(UnixListener::from_std(listener).ok()?, &all) => return None,
             made = remake => made,
            };
            (listener, file.inode) = made;
        }
    }

    async fn accept(self: &Arc<Self>, listener: UnixListener, all: &Arc<Semaphore>) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let Ok(user) = stream.peer_cred().map(|it| it.uid()) else { continue };
            if let Some(places) = self
                .account(user)
                .budget
                .take_connection()
                .zip(all.clone().try_acquire_owned().ok())
            {
                let serving = Box::pin(self.clone().serve(stream, user));
                self.context.spawn(async move {
                    serving.await;
                    drop(places);
                });
            }
        }
    }

    async fn serve(self: Arc<Self>, stream: UnixStream, user: u32) {
        let ((reader, writer), is_over) = (stream.into_split(), Notify::new());
        let answer = |request: Request<Incoming>| {
            let ((head, body), account) = (request.into_parts(), self.account(user));
            let (method, place) = (Method::of(&head), account.budget.take_stream().map(Arc::new));
            if place.is_err() && !account.budget.take_refusal() {
                is_over.notify_one();
            }
            let (replies, response) = Replies::open(place.as_ref().ok().cloned());
            let requests = Requests::new(body, account.budget.clone());
            let mut call = Call {
                endpoint: self.clone(),
                user,
                account,
                views: self.views.subscribe(),
                replies,
            };
            self.context.spawn(Box::pin(async move {
                let outcome = async { call.run(place.and(method)?, requests).await }.await;
                call.replies.end(outcome.err().unwrap_or(Code::Ok.because(""))).await;
            }));
            ready(Ok::<_, Infallible>(response))
        };
        let mut server = http2::Builder::new(Tasks(self.context.clone()));
        server
            .max_concurrent_streams(100)
            .max_header_list_size(8 * 1024)
            .max_send_buf_size(8 * 1024)
            .auto_date_header(false);
        server.initial_connection_window_size(65_535).initial_stream_window_size(65_535);
        let io = TokioIo::new(tokio::io::join(Mended::new(reader), writer));
        tokio::select! {
            _ = server.serve_connection(io, service_fn(answer)) => {}
            () = is_over.notified() => {}
        }
    }
}
