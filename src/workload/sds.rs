//! Envoy's secret discovery service.

use bytes::Bytes;
use meshjoin_proto::identity::{Label, Text};

use super::{
    api::Call,
    grpc::{Code, Requests, Status},
    messages::DiscoveryRequest,
    secrets,
    view::{Caller, View},
};

/// Their names are kept for as long as the stream is open.
const MAX_NAMES: usize = 64;

fn names_of(request: DiscoveryRequest) -> Result<Vec<String>, Status> {
    let mut names = request.resource_names;
    let fits = names.len() <= MAX_NAMES && names.iter().all(|it| it.len() <= 256);
    if fits {
        names.sort();
        names.dedup();
    }
    fits.then_some(names).ok_or_else(|| {
        Code::InvalidArgument
            .because("ask for at most 64 secrets on a stream, by names of up to 256 bytes")
    })
}

/// `None` while a leaf is awaited.
fn resources(view: &View, user: u32, names: &[String]) -> Result<Option<Vec<Bytes>>, Status> {
    let Caller { services, leaves } = view.caller(user)?;
    let is_awaited = |name: &String| {
        !leaves.secrets.contains_key(name)
            && (name == "default" || services.iter().any(|it| it.spiffe_id() == *name))
    };
    if names.iter().any(is_awaited) {
        return Ok(None);
    }
    if names.is_empty() {
        let all = leaves.secrets.iter().chain(&view.trust.secrets);
        return Ok(Some(
            all.filter(|(name, _)| name.starts_with("spiffe://"))
                .map(|(_, it)| it.clone())
                .collect(),
        ));
    }
    let of_region = |name: &str| {
        let (region, domain) = name.strip_prefix("spiffe://")?.split_once('.')?;
        (region.parse::<Label>().is_ok() && domain == view.state.home()?.domain.as_str())
            .then(|| secrets::of_nobody(name))?
    };
    let find = |name: &String| {
        let found = leaves
            .secrets
            .get(name)
            .or(view.trust.secrets.get(name))
            .cloned()
            .or_else(|| of_region(name));
        found.ok_or_else(|| Code::PermissionDenied.because(format_args!("this user has no secret called {}; ask for default, ROOTCA, ALL, or an id that `meshjoin fetch` shows", Text::new(name))))
    };
    names.iter().map(find).collect::<Result<_, _>>().map(Some)
}

impl Call {
    pub(super) async fn fetch_secrets(&mut self, request: DiscoveryRequest) -> Result<(), Status> {
        let (names, user) = (names_of(request)?, self.user);
        let mut parts = self.first_ready(|view| resources(view, user, &names)).await?;
        parts.push(secrets::envelope(1));
        self.replies.send(&parts).await
    }

    pub(super) async fn stream_secrets(&mut self, mut requests: Requests) -> Result<(), Status> {
        let (mut names, user) = (names_of(requests.first().await?)?, self.user);
        let (mut sent, mut number) = (None, 0);
        self.first_ready(|view| resources(view, user, &names)).await?;
        loop {
            let current = resources(&self.views.borrow_and_update(), user, &names)?;
            if let Some(parts) = current.as_ref().filter(|_| current != sent) {
                number += 1;
                self.replies.send(&[&parts[..], &[secrets::envelope(number)]].concat()).await?;
            }
            sent = current.or(sent);
            tokio::select! {
                changed = self.changed() => changed?,
                // An acknowledgement has the same names, and gets no answer. Nor does a refusal, which would only be repeated.
                request = requests.next::<DiscoveryRequest>() => match request? {
                    Some(request) => {
                        let is_first = request.response_nonce.is_empty();
                        let before = std::mem::replace(&mut names, names_of(request)?);
                        sent.take_if(|_| is_first || before != names);
                    }
                    None => return Ok(()),
                },
            }
        }
    }
}
