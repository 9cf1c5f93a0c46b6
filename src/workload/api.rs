//! The calls of the SPIFFE Workload API.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hyper::http::request::Parts;
use meshjoin_proto::{identity::Text, trust::jwt};
use prost_types::{ListValue, Struct, value::Kind};
use serde_json::{Map, Value};
use tokio::{sync::watch, time::timeout};

use super::{
    Endpoint, User,
    grpc::{Code, Replies, Requests, SECURITY_HEADER, Status},
    messages::{JwtSvid, JwtSvidRequest, JwtSvidResponse, ValidateRequest, ValidateResponse},
    view::{Caller, View, encode},
};

pub const WORKLOAD_API: &str = "/SpiffeWorkloadAPI/";
const SDS: &str = "/envoy.service.secret.v3.SecretDiscoveryService/";
/// A service that was made just now has its leaf one round trip later.
const FIRST_LEAF: Duration = Duration::from_secs(3);

pub enum Method {
    X509Svid,
    X509Bundles,
    JwtSvid,
    JwtBundles,
    Validate,
    StreamSecrets,
    FetchSecrets,
}

impl Method {
    pub fn of(head: &Parts) -> Result<Self, Status> {
        let (path, mut values) = (head.uri.path(), head.headers.get_all(SECURITY_HEADER).iter());
        // Envoy sends none, and no forged web request can speak gRPC to it either.
        let is_marked = values.next().is_some_and(|it| it == "true") && values.next().is_none();
        match (path.strip_prefix(WORKLOAD_API), path.strip_prefix(SDS)) {
            (Some(_), _) if !is_marked => Err(Code::InvalidArgument.because("the request lacks the header `workload.spiffe.io: true`")),
            (Some("FetchX509SVID"), _) => Ok(Self::X509Svid),
            (Some("FetchX509Bundles"), _) => Ok(Self::X509Bundles),
            (Some("FetchJWTSVID"), _) => Ok(Self::JwtSvid),
            (Some("FetchJWTBundles"), _) => Ok(Self::JwtBundles),
            (Some("ValidateJWTSVID"), _) => Ok(Self::Validate),
            (_, Some("StreamSecrets")) => Ok(Self::StreamSecrets),
            (_, Some("FetchSecrets")) => Ok(Self::FetchSecrets),
            _ => Err(Code::Unimplemented.because("this socket has the X.509 and JWT profiles of the Workload API, and SDS version 3 without deltas")),
        }
    }
}

pub struct Call {
    pub endpoint: Arc<Endpoint>,
    pub user: u32,
    pub account: Arc<User>,
    pub views: watch::Receiver<Arc<View>>,
    pub replies: Replies,
}

impl Call {
    pub async fn run(&mut self, method: Method, mut requests: Requests) -> Result<(), Status> {
        // Before anything that it sends is decoded.
        self.views.borrow().caller(self.user)?;
        let pick: fn(&View, &Caller) -> _ = match method {
            Method::X509Svid => |view, caller| {
                Some(vec![caller.leaves.svids.clone()?, view.trust.federation.clone()])
            },
            Method::X509Bundles => |view, _| Some(vec![view.trust.x509_bundles.clone()]),
            Method::JwtBundles => |view, _| Some(vec![view.trust.jwt_bundles.clone()]),
            // Boxed, so that the many streams that only wait stay small.
            Method::JwtSvid => return Box::pin(self.fetch_tokens(requests.first().await?)).await,
            Method::Validate => return Box::pin(self.validate(requests.first().await?)).await,
            Method::FetchSecrets => {
                return Box::pin(self.fetch_secrets(requests.first().await?)).await;
            }
            Method::StreamSecrets => return Box::pin(self.stream_secrets(requests)).await,
        };
        requests.first::<()>().await?;
        drop(requests);
        let user = self.user;
        self.follow(|view| Ok(pick(view, view.caller(user)?))).await
    }

    /// Sends the whole state now, and again whenever it is another.
    async fn follow(
        &mut self,
        pick: impl Fn(&View) -> Result<Option<Vec<Bytes>>, Status>,
    ) -> Result<(), Status> {
        let (mut current, mut sent) = (Some(self.first_ready(&pick).await?), None);
        loop {
            if let Some(parts) = current.as_ref().filter(|_| current != sent) {
                self.replies.send(parts).await?;
            }
            sent = current.or(sent);
            self.changed().await?;
            current = pick(&self.views.borrow_and_update())?;
        }
    }

    pub(super) async fn changed(&mut self) -> Result<(), Status> {
        tokio::select! {
            Ok(()) = self.views.changed() => Ok(()),
            () = self.replies.closed() => Err(Code::Unavailable.because("the caller has gone")),
        }
    }

    pub(super) async fn first_ready<T>(
        &mut self,
        pick: impl Fn(&View) -> Result<Option<T>, Status>,
    ) -> Result<T, Status> {
        let wait = async {
            loop {
                if let Some(ready) = pick(&self.views.borrow_and_update())? {
                    return Ok(ready);
                }
                self.changed().await?;
            }
        };
        timeout(FIRST_LEAF, wait).await.map_err(|_| {
            Code::Unavailable.because(
                "the controller has yet to sign this user's certificates; see `meshjoin status`",
            )
        })?
    }

    async fn fetch_tokens(
        &self,
        JwtSvidRequest { audience, spiffe_id }: JwtSvidRequest,
    ) -> Result<(), Status> {
        jwt::check_audience(&audience).map_err(|it| Code::InvalidArgument.because(it))?;
        let (mut services, mut svids) =
            (self.views.borrow().caller(self.user)?.services.clone(), Vec::new());
        services.retain(|it| spiffe_id.is_empty() || it.spiffe_id() == spiffe_id);
        if services.is_empty() {
            return Err(Code::PermissionDenied.because(format_args!(
                "this user does not have {}; `meshjoin fetch` shows what it has",
                Text::new(spiffe_id)
            )));
        }
        for service in services {
            let token = tokio::select! {
                token = self.account.token(&self.endpoint, &service.name, &audience) => token?,
                () = self.replies.closed() => return Ok(()),
            };
            if !self.views.borrow().caller(self.user)?.services.contains(&service) {
                return Err(Code::PermissionDenied.because("this user has just lost that service"));
            }
            svids.push(JwtSvid {
                spiffe_id: service.spiffe_id(),
                token,
                hint: service.name.to_string(),
            });
        }
        self.replies.send(&[encode(JwtSvidResponse { svids })]).await
    }

    async fn validate(
        &self,
        ValidateRequest { audience, token }: ValidateRequest,
    ) -> Result<(), Status> {
        if audience.is_empty() || token.is_empty() {
            return Err(Code::InvalidArgument.because("give both an audience and a token"));
        }
        let valid = self.endpoint.validate(&token, &audience).map_err(|it| {
            Code::InvalidArgument.because(format_args!("the token is refused: {it}"))
        })?;
        self.replies
            .send(&[encode(ValidateResponse {
                spiffe_id: valid.spiffe_id,
                claims: Some(structure(valid.claims)),
            })])
            .await
    }
}

fn structure(object: Map<String, Value>) -> Struct {
    Struct { fields: object.into_iter().map(|(name, it)| (name, value(it))).collect() }
}

fn value(json: Value) -> prost_types::Value {
    let kind = match json {
        Value::Null => Kind::NullValue(0),
        Value::Bool(it) => Kind::BoolValue(it),
        Value::Number(it) => Kind::NumberValue(it.as_f64().unwrap_or_default()),
        Value::String(it) => Kind::StringValue(it),
        Value::Array(all) => {
            Kind::ListValue(ListValue { values: all.into_iter().map(value).collect() })
        }
        Value::Object(it) => Kind::StructValue(structure(it)),
    };
    kind.into()
}
