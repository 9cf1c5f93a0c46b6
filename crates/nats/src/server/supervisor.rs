//! Keeps one server running, and in line with its plan.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use meshjoin_agent::{Context, store::blocking};
use meshjoin_proto::Backoff;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{
    NatsError,
    control::Control,
    disk,
    plan::Plan,
    process::{Process, vacant},
    program::Program,
};

const RELOAD_PAUSE: Duration = Duration::from_millis(20);
/// A reload may be a revocation, which must not wait for a server that hangs.
const CALL_PATIENCE: Duration = Duration::from_secs(2);
const STEADY: Duration = Duration::from_secs(10);

pub(super) struct Supervisor {
    context: Arc<Context>,
    /// What problems call it.
    title: &'static str,
    program: Program,
    folder: PathBuf,
    pub control: Arc<Control>,
    running: Option<(Process, Arc<Plan>)>,
    /// Where this machine reaches its client port, while it runs.
    pub address: watch::Sender<Option<SocketAddr>>,
}

impl Supervisor {
    pub fn new(
        context: &Arc<Context>,
        title: &'static str,
        program: &Program,
        folder: PathBuf,
    ) -> Self {
        let (program, (address, control)) = (program.clone(), Default::default());
        Self { context: context.clone(), title, program, folder, control, running: None, address }
    }

    /// Waits until no earlier server holds the folder, and so its ports.
    pub(crate) async fn await_vacancy(&self) -> Result<(), NatsError> {
        vacant(&self.folder).await.map(drop)
    }

    pub async fn launch(&mut self, plan: Arc<Plan>) -> Result<(), NatsError> {
        self.stop().await;
        self.await_vacancy().await?;
        if disk::is_too_full_to_start(&self.folder).await {
            let folder = self.folder.display();
            return Err(NatsError(format!("the disk of {folder} is full; free some space there")));
        }
        let (folder, files) = (self.folder.clone(), plan.clone());
        blocking(move || {
            // Version 1 kept a copy of the member key there.
            let _ = std::fs::remove_file(folder.join("key.pem"));
            files.write(&folder, None)
        })
        .await?;
        // One that was found only after the last server had ended.
        self.control.fault.send_replace(None);
        let (control, has_store) = (self.control.clone(), plan.has_store());
        let process = Process::start(&self.program, &self.folder, control, has_store).await?;
        self.address.send_replace(Some(local(process.address)));
        self.running = Some((process, plan));
        Ok(())
    }

    /// Returns how the server ended, if there was one.
    pub async fn stop(&mut self) -> Option<String> {
        self.address.send_replace(None);
        Some(self.running.take()?.0.stop().await)
    }

    /// Follows `plans` until the node stops. With no plan, no server is needed.
    pub fn keep(mut self, plans: watch::Receiver<Option<Arc<Plan>>>) {
        let context = self.context.clone();
        context.tasks.spawn(context.problems.clone().essential(async move {
            self.context.stopping.clone().run_until_cancelled(self.follow(plans)).await;
            self.stop().await;
        }));
    }

    async fn follow(&mut self, mut plans: watch::Receiver<Option<Arc<Plan>>>) {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        let (title, problems) = (self.title, self.context.problems.clone());
        loop {
            let (plan, started) = (plans.borrow_and_update().clone(), Instant::now());
            let fault = self.apply(plan).await.err();
            problems.set(title, fault.as_ref().map(|fault| format!("{title} is down: {fault}")));
            if fault.is_none() {
                // Changes gather meanwhile, so that reloads take half of the time at most.
                let pause = started.elapsed().clamp(RELOAD_PAUSE, STEADY);
                tokio::select! {
                    Ok(()) = async { sleep(pause).await; plans.changed().await } => continue,
                    () = self.until_ended() => {}
                }
                let how = self.stop().await.unwrap_or_default();
                problems.report(format!("{title} ended ({how}) and is started again"));
            }
            if started.elapsed() > STEADY {
                backoff.reset();
            }
            sleep(backoff.next_delay()).await;
        }
    }

    async fn until_ended(&mut self) {
        match &mut self.running {
            Some((process, _)) => process.until_ended().await,
            None => std::future::pending().await,
        }
    }

    /// After an error no server runs, so none can go on serving a revoked member.
    async fn apply(&mut self, plan: Option<Arc<Plan>>) -> Result<(), NatsError> {
        let Some(plan) = plan else {
            self.stop().await;
            return Ok(());
        };
        if let Some((process, held)) = &mut self.running
            && !plan.needs_restart_after(held)
        {
            match reload(process, &self.control, &self.folder, held, &plan).await {
                Ok(()) => return Ok(()),
                Err(cause) => tracing::warn!("restarting {}: {cause}", self.title),
            }
        }
        self.launch(plan).await
    }
}

async fn reload(
    process: &mut Process,
    control: &Control,
    folder: &std::path::Path,
    held: &mut Arc<Plan>,
    plan: &Arc<Plan>,
) -> Result<(), String> {
    let first_step = plan.first_step_after(held).map(Arc::new);
    for step in first_step.into_iter().chain((plan != held).then(|| plan.clone())) {
        let (folder, files, before) = (folder.to_owned(), step.clone(), held.clone());
        let written = blocking(move || files.write(&folder, Some(&before))).await;
        written.map_err(|error| error.to_string())?;
        let _alone = timeout(CALL_PATIENCE, control.steady.write()).await;
        process.reload().await?;
        control.reloads.send_replace(());
        *held = step;
    }
    Ok(())
}

/// A listener on all addresses takes IPv4 too, which every machine has on loopback.
pub(super) fn local(mut listener: SocketAddr) -> SocketAddr {
    if listener.ip().is_unspecified() {
        listener.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
    }
    listener
}
