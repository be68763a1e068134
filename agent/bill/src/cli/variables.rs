//! The `GPULEDGER_*` variables: which flags they have set, and which mean nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;

use clap::{Arg, Command};

use crate::text::typed::bare;

const PREFIX: &str = "GPULEDGER_";

/// Every flag is also a variable: `--node-name` is `GPULEDGER_NODE_NAME`.
pub fn variable(long: &str) -> String {
    format!("{PREFIX}{}", long.replace('-', "_").to_uppercase())
}

#[derive(Debug, Default)]
pub struct Variables {
    /// The values are without their quotes. An empty one counts as unset.
    values: BTreeMap<String, String>,
    /// The flags on the command line, which outrank their variables.
    typed: Vec<String>,
}

impl Variables {
    pub fn from_environment() -> Variables {
        Variables::new(std::env::vars_os(), std::env::args_os())
    }

    pub fn new(
        environment: impl Iterator<Item = (OsString, OsString)>,
        words: impl Iterator<Item = OsString>,
    ) -> Variables {
        let text = |it: OsString| it.to_string_lossy().into_owned();
        let named = environment.map(|(name, value)| (text(name), bare(&text(value)).to_owned()));
        let flag = |word| text(word).split('=').next().map(str::to_owned);
        Variables {
            values: named
                .filter(|it| it.0.to_uppercase().starts_with(PREFIX))
                .collect(),
            typed: words.filter_map(flag).collect(),
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// The variable that has set a flag such as `--interval`.
    pub fn behind(&self, flag: &str) -> Option<String> {
        let name = variable(flag.strip_prefix("--")?);
        let is_set = self.get(&name).is_some_and(|value| !value.is_empty());
        (is_set && self.typed.iter().all(|it| it != flag)).then_some(name)
    }

    /// Adds to a message the variable behind each flag in it.
    pub fn explain(&self, message: &str) -> String {
        let words =
            BTreeSet::from_iter(message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-'));
        let notes = words
            .into_iter()
            .filter_map(|flag| Some(format!(" ({} sets {flag})", self.behind(flag)?)));
        [message.to_owned(), notes.collect()].concat()
    }

    /// A sentence for each variable that no command reads. None has its value, which may be a secret.
    pub fn unknown(&self, command: &Command, other_names: &[&str]) -> Vec<String> {
        let mut known = Vec::from_iter(other_names.iter().map(|it| it.to_string()));
        list_names(command, &mut known);
        let unknown = (self.values.iter())
            .filter(|(name, value)| !known.contains(name) && !is_of_service(name, value));
        let sentence = |name: &String| {
            let distance = |known| strsim::osa_distance(&name.to_uppercase(), known);
            let nearest = known.iter().map(|known| (distance(known), known)).min();
            let hint = nearest.filter(|(distance, _)| *distance <= 3);
            let hint = hint.map(|(_, known)| format!("; did you mean {known}?"));
            format!(
                "{name} is no variable of gpuledger, and is ignored{}",
                hint.unwrap_or_default()
            )
        };
        unknown.map(|(name, _)| sentence(name)).collect()
    }
}

fn list_names(command: &Command, names: &mut Vec<String>) {
    let own = command.get_arguments().filter_map(Arg::get_long);
    names.extend(own.map(variable));
    (command.get_subcommands()).for_each(|command| list_names(command, names));
}

/// Whether the kubelet has set it, for a Service whose name starts with `gpuledger`.
fn is_of_service(name: &str, value: &str) -> bool {
    let mut after_port = name.split("_PORT_").skip(1);
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.ends_with("_PORT") && value.contains("://"))
        || after_port.any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}
