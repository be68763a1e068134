//! Each form of a value that `docs/reference/flags.md` shows.

use clap::ArgAction;

use super::*;

/// What the parser makes of a command line and variables.
fn parse(words: &[&str], variables: &[(&str, &str)]) -> Result<String, String> {
    let words = ["gpuledger"].iter().chain(words).map(Into::into);
    let variables = Variables::new(
        variables.iter().map(|&(a, b)| (a.into(), b.into())),
        words.clone(),
    );
    let matches = cli::try_parse(Cli::command(), words, &variables);
    let matches = matches.map_err(|error| variables.explain(&error.to_string()))?;
    let cli = Cli::read(&matches, variables).unwrap();
    Ok(format!("{:?} {:?}", cli.command, cli.log_level))
}

#[test]
fn every_choice_and_switch_is_taken_in_any_case_and_in_quotes() {
    let (cli, mut tried) = (Cli::command(), 0);
    for command in cli.get_subcommands() {
        let name = command.get_name();
        for arg in command.get_arguments().chain(cli.get_arguments()) {
            let (Some(long), Ok(unset)) = (arg.get_long(), parse(&[name], &[])) else {
                continue;
            };
            let (flag, variable) = (format!("--{long}"), &*cli::variable(long));
            assert_eq!(parse(&[name], &[(variable, "\"\" ")]), Ok(unset.clone()));
            let is_switch = matches!(arg.get_action(), ArgAction::SetTrue);
            let choices = match is_switch {
                true => vec!["true".to_owned()],
                false => Vec::from_iter(
                    arg.get_possible_values()
                        .iter()
                        .map(|it| it.get_name().to_owned()),
                ),
            };
            for choice in choices {
                let clean = parse(&[name, &format!("{flag}={choice}")], &[]);
                let typed = format!(" \"{}\"\r", choice.to_uppercase());
                assert!(clean.is_ok(), "{clean:?}");
                assert_eq!(parse(&[name, &format!("{flag}={typed}")], &[]), clean);
                assert_eq!(parse(&[name], &[(variable, &typed)]), clean);
                let error = parse(&[name], &[(variable, "perhaps")]).unwrap_err();
                assert!(error.contains(variable), "{error}");
                tried += 1;
            }
            if is_switch {
                assert_ne!(parse(&[name, &flag], &[]), Ok(unset.clone()));
                assert_eq!(
                    parse(&[name, &format!("{flag}=No")], &[(variable, "true")]),
                    Ok(unset)
                );
            }
        }
    }
    assert!(tried > 80, "{tried}");
}

#[test]
fn a_typed_value_means_what_the_clean_one_does() {
    for (command, flag, typed, clean) in [
        ("ps", "--namespace", "search, Dev", "search,dev"),
        ("ps", "--gpu", "[0, 1]", "0,1"),
        ("ps", "--state", r#"["Idle", "open"]"#, "idle,open"),
        ("run", "--pod-labels", "{team, cost}", "team,cost"),
        (
            "run",
            "--exempt",
            "[Namespace=A*, namespace=[ab]x]",
            "namespace=a*,namespace=[ab]x",
        ),
        ("run", "--exempt", "[namespace=x[ab]]", "namespace=x[ab]"),
        ("run", "--interval", "15S", "15s"),
        ("run", "--linger", "5M", "5m"),
        ("run", "--listen", "\"LocalHost:1\"", "127.0.0.1:1"),
        ("run", "--state-dir", "\"/no/where\" ", "/no/where"),
        ("run", "--node-name", "gpu-1\r", "gpu-1"),
        ("run", "--otlp-endpoint", " 'HTTP://a:1'", "http://a:1"),
        ("run", "--log-level", "WARNING", "warn"),
        ("report", "--by", "\"Pod\", \"day\"", "pod,day"),
        ("report", "--where", "pod=\"a\"; node='b'", "pod=a;node=b"),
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
}
