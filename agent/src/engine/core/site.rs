//! The cluster's name and the node's labels. Every record gets them, as they can't be had once the node has gone.

use std::sync::Arc;

use crate::model::{CLUSTER_NAME, Label, Mark, NODE_LABEL, Text, names_site};

pub struct Site {
    cluster: Option<Label>,
    /// `None` until the API server or the previous run has told them.
    pub node_labels: Option<Vec<Label>>,
}

impl Site {
    pub fn new(cluster: Option<Text>) -> Site {
        Site {
            cluster: cluster.map(|it| (CLUSTER_NAME.into(), it)),
            node_labels: None,
        }
    }

    /// The previous run's labels stand until the API server answers.
    pub fn resume(&mut self, marks: &[Mark]) {
        let of_node = |mark: &Mark| {
            mark.labels
                .iter()
                .filter(|it| it.0.starts_with(NODE_LABEL))
                .cloned()
                .collect()
        };
        self.node_labels = self.node_labels.take().or(marks.first().map(of_node));
    }

    pub fn stamp(&self, labels: &mut Arc<[Label]>) {
        let own = self.cluster.iter().chain(self.node_labels.iter().flatten());
        if own.clone().next().is_some() || labels.iter().any(|it| names_site(&it.0)) {
            *labels = labels
                .iter()
                .filter(|it| !names_site(&it.0))
                .chain(own)
                .cloned()
                .collect();
        }
    }
}
