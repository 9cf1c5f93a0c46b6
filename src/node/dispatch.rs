//! Runs a command on a controller, or has one of a global's regions run it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use meshjoin_agent::store::blocking;
use meshjoin_controller::{Commands, Silence};
use meshjoin_proto::{
    control::{
        OperatorError,
        commands::{Command, Needs},
        labels,
        operators::{Origin, Remote},
    },
    identity::{Blob, FullName, Label, Secret, Text},
    wire::{self, Answer, MEMBER_FRAME_LIMIT, Question, Relayed},
};
use serde_json::Value;

use super::{
    Error, Inner, Obstacle, Operator,
    remote::{Report, too_new},
};

const TOO_LONG: &str = "the answer is over 30 MiB, which is more than a link carries; narrow it with --region, --label or --limit, or run this on the controller";

impl Commands for Inner {
    fn run(
        self: Arc<Self>,
        origin: Origin,
        id: [u8; 16],
        command: Blob,
        region: Option<Label>,
    ) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let run = async {
                let operator = self.operator()?;
                let command = Command::from_json(&command)
                    .ok_or_else(|| OperatorError::ControllerAnswers(too_new(&operator.region())))?;
                let remote = Remote::new(origin, id, &command);
                self.dispatch(operator.on_behalf_of(remote).await?, id, command, region).await
            };
            match run.await {
                Ok(report) => blocking(move || to_answer(report)).await,
                Err(error) => refusal(&error),
            }
        })
    }

    fn unread(self: Arc<Self>, sender: FullName) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            async { self.operator()?.unread_here(sender).await }
                .await
                .map_or_else(|error| refusal(&error), Answer::Unread)
        })
    }
}

fn to_answer(report: Report) -> Answer {
    let bytes = match report {
        Report::Members(list) => list,
        Report::Other(value) => value.to_string().into_bytes().into(),
    };
    if bytes.len() > MEMBER_FRAME_LIMIT / 16 * 15 {
        Answer::Refused(Text::new(TOO_LONG))
    } else {
        Answer::Done(bytes)
    }
}

fn refusal(error: &Error) -> Answer {
    match error {
        Error::Refused(_) => Answer::Refused(Text::new(error)),
        _ => Answer::TryLater(Text::new(error)),
    }
}

fn token(secret: Secret) -> Report {
    Report::of(&*secret.expose_token())
}

impl Inner {
    /// `operator` has been let through for this command.
    pub(super) async fn dispatch(
        &self,
        operator: Operator,
        id: [u8; 16],
        command: Command,
        region: Option<Label>,
    ) -> Result<Report, Error> {
        let region = region.filter(|it| *it != operator.region());
        Ok(match (command, region) {
            (Command::Members { all, filter }, region) => {
                let members = match region {
                    None if all => operator.all_members(filter).await?,
                    region => operator
                        .members(region)
                        .await?
                        .into_iter()
                        .filter(|it| filter.passes(it))
                        .collect(),
                };
                Report::Members(blocking(move || wire::encode(&members)).await.into())
            }
            (Command::Outbox, region) => Report::of(operator.outbox(region).await?),
            (command, Some(region)) => Report::Other(operator.relay(region, id, &command).await?),
            (Command::Status, _) => Report::of(self.status()),
            #[cfg(feature = "http")]
            (Command::Page(query), _) => Report::of(self.page.data(self, query).await),
            #[cfg(not(feature = "http"))]
            (Command::Page(_), _) => {
                return Err(OperatorError::ControllerAnswers(Text::new(
                    "the controller was built without the feature `http`, so it has no page",
                ))
                .into());
            }
            (Command::Audit { name, limit, by: None }, _) => {
                Report::of(operator.audit(name, limit).await?)
            }
            (Command::Audit { by: Some(by), limit, .. }, _) => {
                Report::of(operator.audit_by(by, limit).await?)
            }
            (Command::TokenShow { tier }, _) => token(operator.current_token(tier).await?),
            (Command::TokenCreate { request, grants }, _) => {
                token(operator.create_token_with(request, grants).await?)
            }
            (Command::TokenList, _) => Report::of(operator.tokens().await?),
            (Command::TokenRevoke { id }, _) => Report::of(operator.revoke_token(id).await?),
            (Command::TokenRotate { tier }, _) => token(operator.rotate_token(tier).await?),
            (Command::Approve { name }, _) => Report::of(operator.approve_if_pending(name).await?),
            (Command::Label { name, changes }, _) => {
                Report::of(operator.label(name, changes).await?)
            }
            (Command::Revoke { name, ending }, _) => {
                Report::of(operator.revoke_with(name, ending).await?)
            }
            (Command::RevokeRegion { region, ending }, _) => {
                Report::of(operator.revoke_region_with(region, ending).await?)
            }
            (Command::CaRotate { at_once }, _) => Report::of(operator.rotate_ca(at_once).await?),
            (Command::ServicePut { name, request, is_new }, _) => {
                Report::of(operator.put_service(name, request, is_new).await?)
            }
            (Command::ServiceDelete { name }, _) => {
                Report::of(operator.delete_service(name).await?)
            }
            (Command::ServiceList, _) => Report::of(operator.services().await?),
            (Command::NamesChange { region, patterns, is_ended }, _) => {
                Report::of(operator.change_names(region, patterns, is_ended).await?)
            }
            (Command::NamesList, _) => Report::of(operator.names().await?),
            (Command::RootRequest, _) => Report::of(operator.root_request().await?),
            (Command::RootInstall { file }, _) => {
                Report::of(operator.install_root(file.to_vec()).await?)
            }
            (Command::Group { labels }, _) => {
                Report::of(operator.change(move |txn, at| labels::group(txn, at, &labels)).await?)
            }
            (Command::Resume { name }, _) => Report::of(operator.resume(name).await?),
        })
    }
}

impl Operator {
    async fn relay(&self, region: Label, id: [u8; 16], command: &Command) -> Result<Value, Error> {
        self.check_is_child(&region).await?;
        let actor = self.actor();
        let relayed = Some(Relayed { by: actor.name.node, key: actor.key });
        let question = Question::Command { id, command: command.to_json(), region: None, relayed };
        let why =
            match self.controller.relay(&region, question, command.needs() == Needs::Admin).await {
                Ok(Answer::Done(json)) => {
                    match blocking(move || serde_json::from_slice(&json).map(on_one_line)).await {
                        Ok(value) => return Ok(value),
                        Err(_) => too_new(&region),
                    }
                }
                Ok(Answer::Refused(why)) => why,
                Ok(Answer::TryLater(why)) => return Err(Obstacle::RegionBusy(region, why).into()),
                Ok(_) => too_new(&region),
                Err(Silence::Away) => return Err(Obstacle::RegionOffline(region).into()),
                Err(Silence::Unconfirmed) => return Err(Obstacle::Unconfirmed(region).into()),
            };
        Err(OperatorError::RegionAnswers(region, why).into())
    }
}

/// No text from a region can pass for a further line of a report.
fn on_one_line(value: Value) -> Value {
    match value {
        Value::String(text) => text.replace(char::is_control, " ").into(),
        Value::Array(items) => items.into_iter().map(on_one_line).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(name, it)| (name, on_one_line(it))).collect()
        }
        other => other,
    }
}
