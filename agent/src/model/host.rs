//! What the host's own files say of its users and containers.

use std::collections::BTreeSet;

use super::{ContainerId, ContainerNames, Moment, Text, Uid};

/// With the user whose own runtime has it, if it is rootless. A user can give a container any ID.
pub type HostContainer = (ContainerId, Option<Uid>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostQuery {
    /// It covers the owners that had come by then.
    pub asked: Moment,
    pub users: BTreeSet<Uid>,
    pub containers: BTreeSet<HostContainer>,
}

/// The answer to a [`HostQuery`]. It leaves out what wasn't found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostNames {
    /// As in the query.
    pub asked: Moment,
    pub users: Vec<(Uid, Text)>,
    pub containers: Vec<(HostContainer, ContainerNames)>,
}
