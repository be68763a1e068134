//! Runs the report in a folder of its own.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;

use gpuledger_tests::{Row, binaries, write};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::usage::lines;

pub struct Desk(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(mut command: Command) -> Outcome {
        let output = command.output().unwrap();
        Outcome {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn text(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// A bill loses the names of its sources, so that those of different sources can be compared.
    #[track_caller]
    pub fn json(self) -> Value {
        let mut json: Value = serde_json::from_str(&self.text()).unwrap();
        if let Some(Value::Object(inputs)) = json.get_mut("inputs") {
            assert!(inputs.remove("sources").is_some_and(|it| it[0].is_string()));
        }
        json
    }

    #[track_caller]
    pub fn assert_refused(&self, code: i32, cause: &str) {
        assert!(
            self.code == Some(code) && self.stdout.is_empty() && self.stderr.contains(cause),
            "no {cause:?} in {self:?}"
        );
    }
}

impl Desk {
    pub fn new() -> Desk {
        Desk(TempDir::new().unwrap())
    }

    /// With these records in the file `log`.
    pub fn with(records: &[Row]) -> Desk {
        let desk = Desk::new();
        desk.write("log", lines(records));
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        write(&self.path(name), contents);
    }

    /// Spaces part the arguments, and `~` is a space within one.
    pub fn command(&self, line: &str) -> Command {
        let plugin = std::env::var_os("GPULEDGER_TEST_PLUGIN");
        let mut command = Command::new(plugin.clone().map_or_else(binaries::agent, PathBuf::from));
        command.current_dir(self.0.path()).env_clear().arg("report");
        command.args(plugin.map(|_| "--cluster=false"));
        command.args(line.split_whitespace().map(|word| word.replace('~', " ")));
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(self.command(line))
    }

    pub fn pipe(&self, file: &str, line: &str) -> Outcome {
        let mut command = self.command(line);
        command.stdin(File::open(self.path(file)).unwrap());
        Outcome::of(command)
    }

    /// The bill as JSON. It must have no warning.
    #[track_caller]
    pub fn bill(&self, line: &str) -> Value {
        self.run(&format!("{line} -o json --strict")).json()
    }

    /// The same with its warnings, each of which must be on stderr too, and fail `--strict`.
    #[track_caller]
    pub fn warned(&self, line: &str) -> (Value, Vec<String>) {
        let outcome = self.run(&format!("{line} -o json"));
        let stderr = outcome.stderr.clone();
        let bill = outcome.json();
        let text = |it: &Value| {
            format!(
                "{}: {}",
                it["kind"].as_str().unwrap(),
                it["message"].as_str().unwrap()
            )
        };
        let warnings: Vec<_> = bill["warnings"]
            .as_array()
            .unwrap()
            .iter()
            .map(text)
            .collect();
        assert!(warnings.iter().all(|it| stderr.contains(it)), "{stderr}");
        assert_eq!(
            self.run(&format!("{line} --strict")).code,
            Some(1),
            "{line} has no warning"
        );
        (bill, warnings)
    }
}

/// For each row, in order, the value of one key and one column.
#[track_caller]
pub fn column(bill: &Value, key: &str, name: &str) -> Value {
    let rows = bill["rows"].as_array().unwrap().iter();
    rows.map(|row| json!([row["keys"].get(key).unwrap(), row.get(name).unwrap()]))
        .collect()
}

/// A row's cost, in a currency that has cents.
#[track_caller]
pub fn cents(row: &Value) -> i128 {
    let cost = row["cost"].as_str().unwrap();
    cost.replace('.', "").parse().unwrap()
}
