//! A user's JWT-SVIDs: asked of the controller, and kept for as long as they are of use.

use std::{collections::VecDeque, time::Duration};

use meshjoin_proto::{
    identity::Label,
    trust::jwt,
    wire::{Answer, Question},
};
use tokio::time::{Instant, timeout};

use super::{
    Endpoint, User,
    grpc::{Code, Status},
};

const MAX_KEPT: usize = 256;
const SILENT: &str =
    "only the controller signs tokens, and it does not answer; see `meshjoin status`";
/// While the controller is away, one is handed out until this much of it is left.
const LEAST_LEFT: Duration = Duration::from_secs(30);

pub struct Kept {
    service: Label,
    audience: Vec<String>,
    token: String,
    since: Instant,
}

pub type Tokens = parking_lot::Mutex<VecDeque<Kept>>;

impl User {
    pub(super) async fn token(
        &self,
        endpoint: &Endpoint,
        service: &Label,
        audience: &[String],
    ) -> Result<String, Status> {
        let is_same = |it: &Kept| it.service == *service && it.audience == audience;
        let kept = |oldest: Duration| {
            let token = self
                .tokens
                .lock()
                .iter()
                .find(|it| is_same(it) && it.since.elapsed() < oldest)?
                .token
                .clone();
            // Its key may have been dropped since.
            endpoint.validate(&token, audience.first()?).is_ok().then_some(token)
        };
        let ask = async {
            let _alone = self.budget.asking.lock().await;
            if let Some(token) = kept(jwt::LIFETIME / 2) {
                return Ok(token);
            }
            self.budget.take_signature()?;
            let (since, question) = (
                Instant::now(),
                Question::Token { service: service.clone(), audience: audience.into() },
            );
            let token = match endpoint.node.ask(question).await {
                Some(Answer::Token(token)) => token,
                Some(Answer::Refused(why)) => return Err(Code::PermissionDenied.because(why)),
                Some(Answer::TryLater(why)) => return Err(Code::Unavailable.because(why)),
                _ => return Err(Code::Unavailable.because(SILENT)),
            };
            let mut tokens = self.tokens.lock();
            tokens.retain(|it| !is_same(it));
            tokens.truncate(MAX_KEPT - 1);
            tokens.push_front(Kept {
                service: service.clone(),
                audience: audience.into(),
                token: token.clone(),
                since,
            });
            Ok(token)
        };
        if let Some(token) = kept(jwt::LIFETIME / 2) {
            return Ok(token);
        }
        let older = || kept(jwt::LIFETIME - LEAST_LEFT);
        let patience = Duration::from_secs(if older().is_some() { 1 } else { 4 });
        let answer =
            timeout(patience, ask).await.unwrap_or_else(|_| Err(Code::Unavailable.because(SILENT)));
        answer.or_else(|fault| older().filter(|_| fault.0 == Code::Unavailable).ok_or(fault))
    }
}
