//! The `GPULEDGER_*` variables: which flags they have set, and which mean nothing.

use std::collections::BTreeMap;
use std::ffi::OsString;

use clap::{Arg, Command};

use crate::report::read::clickhouse;

const PREFIX: &str = "GPULEDGER_";

#[derive(Debug, Default)]
pub struct Variables {
    values: BTreeMap<String, OsString>,
    /// Each flag that a variable has set, such as `--interval`, with that variable.
    used: BTreeMap<String, String>,
}

impl Variables {
    pub fn new(environment: impl Iterator<Item = (OsString, OsString)>) -> Variables {
        let named = environment.map(|(name, value)| (name.to_string_lossy().into_owned(), value));
        let ours = |name: &str| name.to_uppercase().starts_with(PREFIX);
        Variables {
            values: named.filter(|(name, _)| ours(name)).collect(),
            used: BTreeMap::new(),
        }
    }

    /// The values that `read` finds in a flag's variable. With none the variable counts as unset,
    /// as templates often set one to nothing.
    pub(super) fn take_for(
        &mut self,
        arg: &Arg,
        read: impl Fn(OsString) -> Vec<OsString>,
    ) -> Vec<OsString> {
        let name = arg.get_env().unwrap_or_default().to_string_lossy();
        let values = self.values.get(&*name).cloned().map_or(Vec::new(), read);
        if let Some(long) = arg.get_long().filter(|_| !values.is_empty()) {
            self.used.insert(format!("--{long}"), name.into_owned());
        }
        values
    }

    /// The variable that has set this flag.
    pub(super) fn behind(&self, flag: &str) -> Option<&str> {
        self.used.get(flag).map(String::as_str)
    }

    /// Adds to a message the variable behind each flag in it.
    pub fn explain(&self, message: &str) -> String {
        let words = || message.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
        let named = (self.used.iter()).filter(|(flag, _)| words().any(|word| word == *flag));
        named.fold(message.to_owned(), |message, (flag, variable)| {
            format!("{message} ({variable} sets {flag})")
        })
    }

    /// A sentence for each variable that no command reads. None has its value, which may be a secret.
    pub(super) fn unknown(&self, command: &Command) -> Vec<String> {
        let mut known = vec![clickhouse::PASSWORD.to_owned()];
        list_names(command, &mut known);
        let unknown = (self.values.iter()).filter(|(name, value)| {
            !known.contains(name) && !is_of_service(name, &value.to_string_lossy())
        });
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
    let own = command.get_arguments().filter_map(Arg::get_env);
    names.extend(own.map(|name| name.to_string_lossy().into_owned()));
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
