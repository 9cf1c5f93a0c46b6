//! The files and hooks of the services that a node holds. Whatever touches the disk blocks.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use meshjoin_proto::{
    identity::{Label, LocalUser},
    state::StoredState,
    trust::Leaf,
};
use parking_lot::Mutex;

use super::{
    CertsDir, CertsFormat, StoreError,
    certs::SERVICES,
    contents::Trust,
    places::{real_path, weak_spot},
    users::{UserError, file_owner, may_give_files},
};
use crate::{Problems, hook::Hook};

/// A `[service.NAME]` table. Only these local settings name a path or a program.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ServiceConfig {
    /// Where its files go; by default `services/NAME` in `certs_dir`.
    pub dir: Option<PathBuf>,
    /// What to run when they have changed; by default the node's `on_change`.
    pub on_change: Vec<String>,
    /// With `false` its key stays in memory, and is served only on the workload socket.
    pub files: bool,
}

impl Default for ServiceConfig {
    fn default() -> Self {
        Self { dir: None, on_change: Vec::new(), files: true }
    }
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error(transparent)]
    User(#[from] UserError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "another user can change {0}, and so could have meshjoin write anywhere; choose a dir in which, and above which, only root and meshjoin's own user can write"
    )]
    Exposed(PathBuf),
    #[error(
        "{0} still has the key of a former service, and another user can change that folder; remove it by hand"
    )]
    Left(PathBuf),
}

/// A node that is no more than its own user has nothing to guard.
fn check_place(dir: &Path) -> Result<(), WriteError> {
    weak_spot(dir).filter(|_| may_give_files()).map_or(Ok(()), |it| Err(WriteError::Exposed(it)))
}

/// Where one service's files go.
struct Outlet {
    /// Without a command if the service has none, and then it only notices edits.
    hook: Arc<Hook>,
    /// What was last written there.
    leaf: Option<Leaf>,
}

pub struct Services {
    node: Arc<Hook>,
    configured: BTreeMap<Label, Arc<Hook>>,
    outlets: Mutex<BTreeMap<Label, Outlet>>,
    problems: Arc<Problems>,
}

/// What came of a write.
#[derive(Default)]
pub(super) struct Outcome {
    pub has_changed: bool,
    /// It is listed as a problem.
    pub has_failed: bool,
    /// The folders that a user other than the node's must reach.
    pub users_in: Vec<PathBuf>,
}

fn problem_of(name: &Label) -> String {
    format!("the files of the service {name}")
}

impl Services {
    pub fn new(
        node: Arc<Hook>,
        configs: &BTreeMap<Label, ServiceConfig>,
        problems: Arc<Problems>,
    ) -> Self {
        let configured = configs
            .iter()
            .map(|(name, config)| (name.clone(), hook_for(&node, name, config)))
            .collect();
        Self { node, configured, outlets: Mutex::default(), problems }
    }

    /// Those that have a command.
    pub fn hooks(&self) -> impl Iterator<Item = &Arc<Hook>> {
        self.configured.values().filter(|it| it.is_set())
    }

    fn hook(&self, name: &Label) -> Arc<Hook> {
        self.configured
            .get(name)
            .cloned()
            .unwrap_or_else(|| hook_for(&self.node, name, &ServiceConfig::default()))
    }

    /// Whether something else has been at the files of any.
    pub(super) fn is_edited(&self) -> bool {
        self.outlets
            .lock()
            .values()
            .any(|it| it.leaf.is_some() && it.hook.is_surprised_by(&it.hook.certs.stamp()))
    }

    /// The leaf that is in the files of each, and where those are.
    pub(super) fn delivered(&self) -> BTreeMap<Label, (Leaf, PathBuf)> {
        let outlets = self.outlets.lock();
        outlets
            .iter()
            .filter_map(|(name, it)| {
                Some((name.clone(), (it.leaf.clone()?, it.hook.certs.path.clone())))
            })
            .collect()
    }

    /// `is_urgent` says that of the change in trust, if there is one.
    pub(super) fn write(
        &self,
        state: &StoredState,
        trust: &Trust,
        formats: &[CertsFormat],
        is_urgent: bool,
    ) -> Outcome {
        let (mut outcome, mut outlets) = (Outcome::default(), self.outlets.lock());
        let former =
            Vec::from_iter(outlets.extract_if(.., |name, _| !state.services.contains_key(name)));

        for (service, terms) in state.held_services() {
            let (name, Some((held, owner))) =
                (&service.name, state.services.get(&service.name).zip(state.files_id()))
            else {
                continue;
            };
            let (leaf, key) = (&held.credential.leaf, &held.credential.key.0);
            let outlet = outlets
                .entry(name.clone())
                .or_insert_with(|| Outlet { hook: self.hook(name), leaf: None });
            let hook = if outlet.hook.is_set() { &outlet.hook } else { &self.node };
            let write = |user: Option<&LocalUser>| {
                let certs = CertsDir {
                    user: user.map(file_owner).transpose()?,
                    ..outlet.hook.certs.clone()
                };
                if !certs.path.starts_with(&self.node.certs.path) {
                    check_place(&certs.path)?;
                }
                certs.check_unused()?;
                Ok::<_, WriteError>(
                    certs.write(owner, &trust.files(leaf, key, formats), || hook.remember())?,
                )
            };

            let is_former = state.service_credential(name).is_none();
            outcome.users_in.extend(terms.user.as_ref().map(|_| outlet.hook.certs.path.clone()));
            if is_former {
                continue;
            }
            let written = write(terms.user.as_ref());
            self.problems.set(
                &problem_of(name),
                written
                    .as_ref()
                    .err()
                    .map(|fault| format!("{} cannot be written: {fault}", problem_of(name))),
            );
            let Ok(has_changed) = written else {
                outcome.has_failed = true;
                continue;
            };
            outlet.hook.expect(outlet.hook.certs.stamp());
            let is_new = outlet.leaf.replace(leaf.clone()).as_ref() != Some(leaf);
            if has_changed {
                hook.trigger(is_urgent || is_new);
                outcome.has_changed = true;
            }
        }
        let cleared = self.clear_former(state);
        for (name, Outlet { hook, leaf }) in former {
            self.problems.set(&problem_of(&name), None::<WriteError>);
            if leaf.is_some() {
                outcome.has_changed = true;
                Some(&hook).filter(|it| it.is_set()).unwrap_or(&self.node).trigger(true);
            }
        }
        let cleared = cleared
            .and_then(|()| if outcome.has_changed { Ok(self.node.certs.touch()?) } else { Ok(()) });
        outcome.has_failed |= cleared.is_err();
        self.problems.set("the files of services", cleared.err());
        outcome
    }

    /// Removes the files of every service that the node no longer holds, also since its last run.
    fn clear_former(&self, state: &StoredState) -> Result<(), WriteError> {
        let held = state.services.keys().map(|name| self.hook(name));
        let in_use =
            Vec::from_iter(held.chain([self.node.clone()]).map(|it| real_path(&it.certs.path)));
        self.node.certs.clear_services(|path| !in_use.contains(&real_path(path)))?;
        let elsewhere = state.service_dirs.iter().filter(|it| !in_use.contains(&real_path(it)));
        elsewhere
            .map(|path| CertsDir { path: path.clone(), ..CertsDir::default() })
            .filter(|it| it.is_in_use() && it.claim(state).is_ok())
            .try_for_each(|it| {
                check_place(&it.path).map_err(|_| WriteError::Left(it.path.clone()))?;
                Ok(it.clear()?)
            })
    }
}

fn hook_for(node: &Hook, name: &Label, config: &ServiceConfig) -> Arc<Hook> {
    let path =
        config.dir.clone().unwrap_or_else(|| node.certs.path.join(SERVICES).join(name.as_str()));
    node.for_service(name, path, config.on_change.clone()).into()
}
