//! Reads flags and variables as people type them.
//!
//! A first pass only collects each flag's text, from the command line or else from its variable.
//! That is tidied, and given to the real parser as a command line. So every flag takes the same
//! liberties with case, spaces and quotes, and its own parser sees only clean values.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::builder::{BoolishValueParser, ValueParser};
use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::variables::Variables;
use crate::text::typed::{bare, entries};

/// Parses `words`, which begin with the program's name. `--help` comes back as an error.
pub fn read(
    command: Command,
    words: &[OsString],
    variables: &mut Variables,
) -> Result<ArgMatches, clap::Error> {
    let typed = match change_args(command.clone(), collecting).try_get_matches_from(words) {
        Ok(typed) => typed,
        // Only the real parser's help has the choices and the variables.
        Err(error) if !error.use_stderr() => {
            return Err(command.try_get_matches_from(words).err().unwrap_or(error));
        }
        Err(error) => return Err(error),
    };
    let mut clean = Vec::from_iter(words.first().cloned());
    write_out(&command, &typed, variables, &mut clean);
    change_args(command, checking)
        .try_get_matches_from(clean)
        .map_err(|error| blame_variables(error, variables))
}

fn change_args(command: Command, change: fn(Arg, bool) -> Arg) -> Command {
    let has_positionals = command.get_positionals().next().is_some();
    command
        .mut_args(|arg| change(arg.env(None), has_positionals))
        .mut_subcommands(|command| change_args(command, change))
}

fn is_switch(arg: &Arg) -> bool {
    matches!(arg.get_action(), ArgAction::SetTrue)
}

/// Takes any text. A switch may have a value too.
fn collecting(arg: Arg, has_positionals: bool) -> Arg {
    let arg = match is_switch(&arg) {
        true => (arg.action(ArgAction::Set).num_args(0..=1))
            .require_equals(has_positionals)
            .default_missing_value("true"),
        false => arg,
    };
    (arg.value_parser(ValueParser::os_string()))
        .value_delimiter(None)
        .required(false)
}

fn checking(arg: Arg, _: bool) -> Arg {
    let arg = match is_switch(&arg) {
        true => (arg.action(ArgAction::Set).default_value("false"))
            .value_name("true|false")
            .value_parser(BoolishValueParser::new()),
        false => arg,
    };
    arg.ignore_case(true)
}

/// Adds the clean words for a command and its subcommand.
fn write_out(
    command: &Command,
    typed: &ArgMatches,
    variables: &mut Variables,
    words: &mut Vec<OsString>,
) {
    let mut positionals = Vec::new();
    for arg in command.get_arguments() {
        let id = arg.get_id().as_str();
        let values = if typed.value_source(id) == Some(ValueSource::CommandLine) {
            let given = typed.get_raw(id).into_iter().flatten();
            // An empty value is for the flag's parser to refuse.
            let or_empty = |text: &std::ffi::OsStr| match tidy(arg, text.into()) {
                values if values.is_empty() => vec![OsString::new()],
                values => values,
            };
            given.flat_map(or_empty).collect()
        } else {
            variables.take_for(arg, |text| tidy(arg, text))
        };
        match arg.get_long() {
            Some(long) => words.extend(values.iter().map(|value| {
                let mut word = OsString::from(format!("--{long}="));
                word.push(value);
                word
            })),
            None => positionals.extend(values),
        }
    }
    if let Some((name, typed)) = typed.subcommand()
        && let Some(command) = command.find_subcommand(name)
    {
        words.push(name.into());
        write_out(command, typed, variables, words);
    } else if !positionals.is_empty() {
        words.push("--".into());
        words.append(&mut positionals);
    }
}

/// The values in a text. An empty one has none.
fn tidy(arg: &Arg, text: OsString) -> Vec<OsString> {
    // A file's name may really have spaces or quotes at its ends.
    let is_path = arg.get_value_parser().type_id() == TypeId::of::<PathBuf>();
    let Some(typed) = text.to_str() else {
        return vec![text];
    };
    match (arg.get_value_delimiter(), bare(typed)) {
        (Some(separator), _) => (entries(typed, separator).into_iter())
            .map(OsString::from)
            .collect(),
        (None, "") => Vec::new(),
        (None, bare) if bare == typed || (is_path && Path::new(typed).exists()) => vec![text],
        (None, bare) => vec![bare.into()],
    }
}

/// Names the variable wherever the error names a flag that nobody typed.
fn blame_variables(mut error: clap::Error, variables: &Variables) -> clap::Error {
    let blame = |usage: &String| {
        let flag = usage.split(' ').next().unwrap_or_default();
        (variables.behind(flag)).map_or_else(|| usage.clone(), |name| format!("{name} ({flag})"))
    };
    for kind in [ContextKind::InvalidArg, ContextKind::PriorArg] {
        let value = match error.get(kind) {
            Some(ContextValue::String(usage)) => ContextValue::String(blame(usage)),
            Some(ContextValue::Strings(all)) => {
                ContextValue::Strings(all.iter().map(blame).collect())
            }
            _ => continue,
        };
        error.insert(kind, value);
    }
    error
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::commands::cli::Cli;

    /// What the parser makes of a command line and variables.
    fn parse(words: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
        let words: Vec<_> = ["gpuledger"].iter().chain(words).map(Into::into).collect();
        let variables = variables.iter().map(|&(a, b)| (a.into(), b.into()));
        match Cli::read(&words, Variables::new(variables)) {
            Ok(cli) => Ok(format!("{:?} {:?}", cli.command, cli.log_level)),
            Err(error) => Err(error.to_string()),
        }
    }

    #[test]
    fn every_choice_and_switch_is_taken_in_any_case_and_in_quotes() {
        let (cli, mut tried) = (Cli::command(), 0);
        for command in cli.get_subcommands() {
            let name = command.get_name();
            for arg in command.get_arguments().chain(cli.get_arguments()) {
                let (Some(long), Some(variable), Ok(unset)) =
                    (arg.get_long(), arg.get_env(), parse(&[name], &[]))
                else {
                    continue;
                };
                let (flag, variable) = (format!("--{long}"), variable.to_str().unwrap());
                assert_eq!(parse(&[name], &[(variable, "\"\" ")]), Ok(unset.clone()));
                let choices: Vec<_> = match is_switch(arg) {
                    true => vec![("true".to_owned(), parse(&[name, &flag], &[]))],
                    false => (arg.get_possible_values().iter())
                        .map(|it| it.get_name().to_owned())
                        .map(|it| (it.clone(), parse(&[name, &flag, &it], &[])))
                        .collect(),
                };
                for (choice, clean) in choices {
                    let typed = format!(" \"{}\"\r", choice.to_uppercase());
                    assert!(clean.is_ok(), "{clean:?}");
                    assert_eq!(parse(&[name, &format!("{flag}={typed}")], &[]), clean);
                    assert_eq!(parse(&[name], &[(variable, &typed)]), clean);
                    let error = parse(&[name], &[(variable, "perhaps")]).unwrap_err();
                    assert!(error.contains(variable), "{error}");
                    tried += 1;
                }
                if is_switch(arg) {
                    assert_ne!(parse(&[name, &flag], &[]), Ok(unset.clone()));
                    let off = [name, &format!("{flag}=No")];
                    assert_eq!(parse(&off, &[(variable, "true")]), Ok(unset));
                }
            }
        }
        assert!(tried > 80, "{tried}");
    }

    #[test]
    fn a_typed_value_means_what_the_clean_one_does() {
        for (command, flag, typed, clean) in [
            ("ps", "--namespace", "search, Dev,", "search,dev"),
            ("ps", "--gpu", "[0, 1]", "0,1"),
            ("ps", "--state", "Idle, open", "idle,open"),
            ("run", "--pod-labels", "{team, cost}", "team,cost"),
            ("run", "--exempt", "namespace=\"a-b\"", "namespace=a-b"),
            ("run", "--exempt", "{Namespace = A*}", "namespace=a*"),
            ("run", "--exempt", "unit='dcgm'", "unit=dcgm.service"),
            ("run", "--interval", "15S", "15s"),
            ("run", "--linger", "5M", "5m"),
            ("run", "--listen", "\"LocalHost:1\"", "127.0.0.1:1"),
            ("run", "--state-dir", "\"/no/where\" ", "/no/where"),
            ("run", "--node-name", "gpu-1\r", "gpu-1"),
            ("run", "--otlp-endpoint", " 'HTTP://a:1'", "http://a:1"),
            ("run", "--log-level", "WARNING", "warn"),
            ("report", "--by", "\"Pod\", \"day\"", "pod,day"),
            ("report", "--where", "pod=\"a\"; node='b'", "pod=a;node=b"),
            ("report", "--price", "\"H100\" = '2.50'", "H100=2.50"),
        ] {
            let clean = parse(&[command, flag, clean], &[]);
            assert!(clean.is_ok(), "{clean:?}");
            assert_eq!(parse(&[command, flag, typed], &[]), clean);
            let variable = format!("GPULEDGER{}", flag[1..].to_uppercase().replace('-', "_"));
            assert_eq!(parse(&[command], &[(&variable, typed)]), clean);
        }
    }

    #[test]
    fn a_value_that_could_never_match_is_refused_with_its_cause() {
        for (words, cause) in [
            (["ps", "-n", "search dev"], "commas"),
            (["ps", "-n", ""], "a namespace"),
            (["run", "--exempt", "namespace=~\"kube-.*\""], "kube-*"),
            (["run", "--exempt", "namespace=a b"], "one rule"),
            (["run", "--exempt", "unit=a b"], "one rule"),
            (["run", "--exempt", "namespace=a,b"], "namespace=GLOB"),
        ] {
            let error = parse(&words, &[]).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        let error = parse(&["report", "--to", "1d"], &[("GPULEDGER_MONTH", "last")]);
        assert!(error.unwrap_err().contains("GPULEDGER_MONTH"));
    }
}
