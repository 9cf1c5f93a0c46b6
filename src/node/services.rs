//! What an operator does about services, further names and the root.

use futures_util::{StreamExt, stream};
use meshjoin_agent::store::to_pem;
use meshjoin_proto::{
    control::{
        NamingError, OperatorError,
        names::{self, NameInfo},
        root,
        services::{self, ServiceInfo, ServiceRequest},
    },
    identity::{Label, LocalUser, Pattern},
    wire::{Answer, Question, ServiceHolder, ServiceTerms},
};

use super::{Error, Operator};

const ASKED_AT_ONCE: usize = 32;

impl Operator {
    /// Gives members a certificate for a new service.
    pub async fn create_service(
        &self,
        name: Label,
        request: ServiceRequest,
    ) -> Result<ServiceInfo, Error> {
        self.put_service(name, request, true).await
    }

    /// Changes a service. Certificates that say more than it now does are revoked.
    pub async fn update_service(
        &self,
        name: Label,
        request: ServiceRequest,
    ) -> Result<ServiceInfo, Error> {
        self.put_service(name, request, false).await
    }

    pub(super) async fn put_service(
        &self,
        name: Label,
        request: ServiceRequest,
        is_new: bool,
    ) -> Result<ServiceInfo, Error> {
        let own = (name.clone(), request.clone());
        // If that fails, so does the change, unless this is a second try of one that is made.
        let plan =
            self.decide(move |txn, at| services::plan(txn, at, &own.0, &own.1, is_new)).await;
        if let Ok(ServiceTerms { user: Some(user), holders, .. }) = plan {
            // Taking a service from one member must not fail for another's sake.
            let is_named = |it: &ServiceHolder| {
                request.user.is_some()
                    || request.labels.is_some()
                    || request.on.iter().flatten().chain(&request.add).any(|name| *name == it.name)
            };
            self.check_user(&name, &user, holders.into_iter().filter(is_named).collect()).await?;
        }
        let info =
            self.change(move |txn, at| services::put(txn, at, &name, &request, is_new)).await?;
        self.follow_names().await.map(|()| info)
    }

    /// A holder that is away says so in its own `status`.
    async fn check_user(
        &self,
        service: &Label,
        user: &LocalUser,
        mut holders: Vec<ServiceHolder>,
    ) -> Result<(), Error> {
        let (online, own) =
            (self.controller.online().await?, self.controller.ledger.config().name().clone());
        holders.retain(|it| it.id.map_or(it.name == own, |id| online.contains(&id)));
        let ask = |ServiceHolder { name, id }| {
            let (controller, service, user) =
                (self.controller.clone(), service.clone(), user.clone());
            async move {
                let fault = match id {
                    None => controller.context.check_user(&service, user).await?,
                    Some(_)
                        if let Answer::Refused(why) = controller
                            .ask(&name, Question::CheckUser { service, user })
                            .await? =>
                    {
                        why
                    }
                    Some(_) => return None,
                };
                Some(NamingError::User(name, fault))
            }
        };
        let faults: Vec<_> = stream::iter(holders).map(ask).buffered(ASKED_AT_ONCE).collect().await;
        faults.into_iter().flatten().next().map_or(Ok(()), |it| Err(OperatorError::from(it).into()))
    }

    /// Deletes a service, and revokes its certificates.
    pub async fn delete_service(&self, name: Label) -> Result<(), Error> {
        self.change(move |txn, at| services::delete(txn, at, &name)).await?;
        self.follow_names().await
    }

    /// The region's services, in name order.
    pub async fn services(&self) -> Result<Vec<ServiceInfo>, Error> {
        self.decide(services::list).await
    }

    /// `names allow` or, on a global and for one of its regions, `names grant`.
    pub async fn add_names(
        &self,
        region: Option<Label>,
        patterns: Vec<Pattern>,
    ) -> Result<(), Error> {
        self.change_names(region, patterns, false).await
    }

    /// `names remove` or, on a global and for one of its regions, `names withdraw`.
    pub async fn remove_names(
        &self,
        region: Option<Label>,
        patterns: Vec<Pattern>,
    ) -> Result<(), Error> {
        self.change_names(region, patterns, true).await
    }

    pub(super) async fn change_names(
        &self,
        region: Option<Label>,
        patterns: Vec<Pattern>,
        is_ended: bool,
    ) -> Result<(), Error> {
        self.change(move |txn, at| names::change(txn, at, region.as_ref(), &patterns, is_ended))
            .await?;
        self.follow_names().await
    }

    /// What this region and, on a global, each of its regions may sign beyond its own name.
    pub async fn names(&self) -> Result<Vec<NameInfo>, Error> {
        self.decide(names::list).await
    }

    /// A signing request for the root's key, in PEM.
    pub async fn root_request(&self) -> Result<String, Error> {
        Ok(to_pem("CERTIFICATE REQUEST", [&self.decide(root::request).await?]))
    }

    /// Takes the chain that an organisation's CA has made from that request.
    pub async fn install_root(&self, file: Vec<u8>) -> Result<root::InstalledChain, Error> {
        let installed = self.change(move |txn, at| root::install(txn, at, &file)).await?;
        self.follow_names().await.map(|()| installed)
    }

    /// The next line of a script may read this controller's own files.
    async fn follow_names(&self) -> Result<(), Error> {
        self.controller.keep_trust_current().await?;
        self.write_files().await;
        Ok(())
    }
}
