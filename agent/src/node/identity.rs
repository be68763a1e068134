//! Works out the owner of a cgroup, or of a container that the kubelet lists, from the names that are known.

use super::directory::{Directory, KnownPod};
use crate::model::{
    Cgroup, ContainerId, Job, Owner, PodIdentity, PodName, PodUid, RunBy, Scope, SlurmJob, Text,
    Uid,
};

/// An owner as one source knows it. Origins that come to the same labels are one owner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Cgroup(Cgroup),
    Listed { pod: PodName, container: Text },
}

impl Origin {
    pub fn of_job(id: &Text) -> Origin {
        Origin::Cgroup(Scope::Slurm(id.clone()).into())
    }

    pub fn scope(&self) -> Option<&Scope> {
        match self {
            Self::Cgroup(cgroup) => Some(&cgroup.scope),
            Self::Listed { .. } => None,
        }
    }

    pub fn user(&self) -> Option<Uid> {
        match self {
            Self::Cgroup(cgroup) => cgroup.user,
            Self::Listed { .. } => None,
        }
    }

    pub fn ids(&self) -> (Option<&PodUid>, Option<&ContainerId>) {
        match self.scope() {
            Some(Scope::Pod { uid, container }) => (Some(uid), container.as_ref()),
            Some(Scope::Container(id)) => (None, Some(id)),
            _ => (None, None),
        }
    }

    /// The owner by what is known now, and whether nothing more is to be expected.
    pub fn identify(&self, directory: &Directory) -> (Owner, bool) {
        match self {
            Origin::Listed { pod, container } => by_name(directory, pod, container, None),
            Origin::Cgroup(cgroup) => of_cgroup(directory, cgroup),
        }
    }
}

fn of_cgroup(directory: &Directory, cgroup: &Cgroup) -> (Owner, bool) {
    let by = RunBy {
        user: cgroup.user.map(|id| directory.host.user(id)),
        job: cgroup.job.clone(),
    };
    match &cgroup.scope {
        Scope::Pod { uid, container } => {
            let logged = container.as_ref().and_then(|id| directory.container(id));
            let bare = PodIdentity {
                uid: Some(uid.clone()),
                ..PodIdentity::default()
            };
            let name = logged.map(|(_, name)| name.clone());
            let (owner, is_complete) = in_pod(directory, directory.pod(uid), bare, name, by.job);
            (
                owner,
                is_complete && logged.is_some() == container.is_some(),
            )
        }
        // A cgroup path can hide the pod that a container belongs to. A user's own containers are no pod's.
        Scope::Container(id) => match directory.container(id).filter(|_| cgroup.user.is_none()) {
            Some((pod, container)) => by_name(directory, pod, container, by.job),
            None => {
                let names = directory
                    .host
                    .containers
                    .get(&(id.clone(), cgroup.user))
                    .cloned();
                let is_complete = names.is_some() && !directory.expects_pods;
                (
                    Owner::Container(id.clone(), names.unwrap_or_default(), by),
                    is_complete,
                )
            }
        },
        Scope::Slurm(id) => match directory.jobs.named(id) {
            Some(job) => (Owner::Slurm(job.clone()), true),
            None => {
                let job = SlurmJob {
                    id: id.clone(),
                    user: by.user,
                    ..SlurmJob::default()
                };
                let has_no_prolog =
                    directory.jobs.has_reported() && directory.jobs.is_up() != Some(true);
                (Owner::Slurm(job), has_no_prolog)
            }
        },
        Scope::Unit(unit) => (Owner::Unit(unit.clone(), by), true),
        Scope::Host => (Owner::Host(by), true),
    }
}

fn by_name(
    directory: &Directory,
    name: &PodName,
    container: &Text,
    job: Option<Job>,
) -> (Owner, bool) {
    let bare = PodIdentity {
        name: Some(name.clone()),
        ..PodIdentity::default()
    };
    let known = directory.newest(name).map(|(_, pod)| pod);
    in_pod(directory, known, bare, Some(container.clone()), job)
}

fn in_pod(
    directory: &Directory,
    known: Option<&KnownPod>,
    bare: PodIdentity,
    container: Option<Text>,
    job: Option<Job>,
) -> (Owner, bool) {
    let (pod, is_complete) = known.map_or((bare, false), |pod| directory.identity(pod));
    (
        Owner::Pod {
            pod,
            container,
            job,
        },
        is_complete,
    )
}
