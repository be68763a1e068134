//! Gives every flag the forms that `docs/reference/flags.md` shows.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use clap::builder::{BoolishValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::variables::{Variables, variable};
use crate::text::typed::{bare, entry};

/// Parses the process's arguments. It exits on wrong ones, and after `--help`.
pub fn parse(command: Command, variables: &Variables) -> ArgMatches {
    try_parse(command, std::env::args_os(), variables).unwrap_or_else(|error| {
        let (message, status) = (error.to_string(), error.exit_code());
        if !error.use_stderr() || variables.explain(&message) == message {
            error.exit();
        }
        eprintln!("{}", variables.explain(&message).trim_end());
        std::process::exit(status)
    })
}

pub fn try_parse(
    command: Command,
    words: impl Iterator<Item = OsString>,
    variables: &Variables,
) -> Result<ArgMatches, clap::Error> {
    lenient(command, variables).try_get_matches_from(words.map(tidy))
}

/// Under kubectl, `--cluster` is on unless it is turned off.
pub fn as_plugin(command: Command) -> Command {
    let turn_on = |arg: Arg| match arg.get_long() {
        Some("cluster") => arg.default_value("true"),
        _ => arg,
    };
    command.mut_subcommands(|command| command.mut_args(turn_on))
}

fn lenient(command: Command, variables: &Variables) -> Command {
    let change = |mut arg: Arg| {
        if matches!(arg.get_action(), ArgAction::SetTrue) {
            let default = arg.get_default_values().first().cloned();
            arg = (arg
                .action(ArgAction::Set)
                .value_parser(BoolishValueParser::new()))
            .num_args(0..=1)
            .require_equals(true)
            .value_name("true|false")
            .default_missing_value("true")
            .default_value(default.unwrap_or("false".into()))
            .hide_possible_values(true);
        }
        // clap would take a variable with its quotes, and an empty one as a value.
        let name = arg.get_long().map(variable);
        match name.as_ref().and_then(|name| variables.get(name)) {
            Some("") => {}
            Some(value) => arg = arg.default_value(value.to_owned()).hide_default_value(true),
            None => arg = name.into_iter().fold(arg, Arg::env),
        }
        arg.ignore_case(true)
    };
    command
        .mut_args(change)
        .mut_subcommands(|command| lenient(command, variables))
}

/// A file's name may really have spaces or quotes at its ends.
fn tidy(word: OsString) -> OsString {
    let Some(text) = word.to_str() else {
        return word;
    };
    let start = text.find('=').filter(|_| text.starts_with("--"));
    match text.split_at(start.map_or(0, |it| it + 1)) {
        (_, value) if bare(value) == value || Path::new(value).exists() => word,
        (flag, value) => [flag, bare(value)].concat().into(),
    }
}

/// Parses one entry of a list, without the list's brackets and quotes.
#[derive(Clone)]
pub struct Entry<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for Entry<P> {
    type Value = P::Value;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<P::Value, clap::Error> {
        self.0
            .parse_ref(command, arg, entry(&value.to_string_lossy()).as_ref())
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

/// A parser for durations such as `500ms`, `15s` and `5m`, within bounds.
pub fn duration_between(
    least: Duration,
    most: Duration,
) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    let read = move |text: &str| {
        let duration = humantime::parse_duration(text)
            .map_err(|error| format!("{error}; write it like 500ms, 15s or 5m"))?;
        if (least..=most).contains(&duration) {
            return Ok(duration);
        }
        let [least, most] = [least, most].map(humantime::format_duration);
        Err(format!("it must be from {least} to {most}"))
    };
    // `5M` is five months where that is in bounds, and otherwise five minutes.
    move |text| read(text).or_else(|_| read(&text.to_lowercase()))
}
