//! The names of the host's users and containers.

use std::collections::HashMap;

use crate::model::{ContainerNames, HostContainer, HostNames, Moment, Text, Uid, User};

#[derive(Default)]
pub struct Host {
    pub users: HashMap<Uid, Text>,
    pub containers: HashMap<HostContainer, ContainerNames>,
    /// When the latest answered look-up began.
    pub looked: Option<Moment>,
}

impl Host {
    /// Returns whether it had any name.
    pub fn observe(&mut self, names: HostNames) -> bool {
        let is_news = !(names.users.is_empty() && names.containers.is_empty());
        self.looked = Some(names.asked);
        self.users.extend(names.users);
        self.containers.extend(names.containers);
        is_news
    }

    pub fn user(&self, id: Uid) -> User {
        User {
            id,
            name: self.users.get(&id).cloned(),
        }
    }
}
